"""Sorts ops by how their rounding errors are bounded. oracle.py applies the bounds."""


def _names(text):
    return frozenset(text.split())


# Elementwise, with a result that is one of the operands or a whole number.
POINTWISE_EXACT = _names("""
    Abs And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Clip Floor Greater GreaterOrEqual
    IsInf IsNaN Less LessOrEqual Max Min Neg Not Or Relu Round Sign ThresholdedRelu Where Xor""")
# One correctly rounded operation.
POINTWISE_ROUNDED = _names("Add Cast CastLike Div LeakyRelu Mul PRelu Reciprocal Shrink Sqrt Sub")
ELEMENTARY = _names(
    "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Pow Sigmoid Sin Sinh Tan Tanh"
)
# A few operations, in which terms as large as the operand may cancel.
ACTIVATIONS = _names("Celu Elu Gelu HardSigmoid HardSwish Mish Selu Softplus Softsign Swish")
POINTWISE = POINTWISE_EXACT | POINTWISE_ROUNDED | ELEMENTARY | ACTIVATIONS

# They move or choose elements, so a larger operand never gives a smaller result.
SELECTIONS = _names("""
    CenterCropPad Concat Crop DepthToSpace Dropout DynamicSlice Expand Flatten Gather GatherElements GatherND
    GlobalMaxPool Identity MaxPool MaxUnpool Pad ReduceMax ReduceMin Reshape ReverseSequence Slice
    SpaceToDepth Split Squeeze TensorScatter Tile Transpose Trilu Unsqueeze""")

# Sums of products of operands, with positive coefficients.
MEANS = _names("AveragePool GlobalAveragePool Mean ReduceMean")
SUMS = MEANS | _names("""
    Col2Im Conv ConvTranspose CumSum Einsum FusedMatMul Gemm GroupedMatMul MatMul ReduceL1 ReduceSum
    ReduceSumSquare ScatterElements ScatterND Sum TransposeMatMul""")

# The least change of an operand can change the result at will, so operands must be exact.
DISCRETE = _names("""
    ArgMax ArgMin BitCast ConvInteger DynamicQuantizeLinear Equal Hardmax MatMulInteger Mod OneHot
    QLinearConv QLinearMatMul QuantizeLinear TopK
    MatMulInteger16 NhwcMaxPool QLinearAdd QLinearAveragePool QLinearConcat QLinearGlobalAveragePool
    QLinearLeakyRelu QLinearMul QLinearWhere""")
# They need exact operands too, but then do float arithmetic that may be rounded in several ways.
RESCALED = _names("""
    DynamicQuantizeLSTM DynamicQuantizeMatMul MatMulIntegerToFloat QGemm QLinearSigmoid
    QLinearSoftmax""")
# They read only the shapes of their operands.
SHAPES = _names("ConstantOfShape EyeLike Range Shape Size")

# Any other op is a smooth formula: a softmax, a normalisation, a recurrence, an interpolation.
# In these, a NaN in an operand reaches every result that depends on it, so the rest can be bounded.
SEPARABLE = _names("""
    BatchNormalization DFT GroupNormalization InstanceNormalization LayerNormalization LogSoftmax
    MatMulNBits MeanVarianceNormalization ParametricSoftplus RMSNormalization RotaryEmbedding
    SkipLayerNormalization Softmax SwiGLU""")


def keeps_exactness(op):
    return op in POINTWISE_EXACT | SELECTIONS | DISCRETE | SHAPES
