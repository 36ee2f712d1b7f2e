"""The ops of ONNX's default domain."""

import numpy as np
import onnx.parser

from benchmarks.single_ops.spec import (
    QUANTIZED,
    RNG,
    SCALE,
    SIGNED_ZERO,
    ZERO,
    Maker,
    Node,
    Weight,
    below,
    bools,
    const,
    f,
    signed,
    u8,
    w,
    w8,
    words,
)

PADS = [1, 1, 1, 1]


def rows(n: int) -> np.ndarray:
    return signed(128 * n, 768)


def image(n: int) -> np.ndarray:
    return signed(n, 64, 56, 56)


def heads(n: int) -> np.ndarray:
    return signed(n, 12, 128, 64)


def sequence(n: int) -> list[np.ndarray]:
    return [f(256) for _ in range(64 * n)]


def boxes(count: int) -> np.ndarray:
    corners = f(count, 2) * 30
    return np.hstack([corners, corners + 18])


def body(text: str) -> onnx.GraphProto:
    return onnx.parser.parse_graph(f"body {text}")


def branch(n: int) -> onnx.GraphProto:
    return body(
        f"() => (float[{n},768] z) {{ s = Constant<value_ints = [{n}, 768]>()  z = ConstantOfShape(s) }}"
    )


def recurrent(gates: int) -> Maker:
    return lambda n: Node(
        f(32 * n, 1, 128), w(1, gates * 128, 128), w(1, gates * 128, 128), hidden_size=128
    )


ELEMENTWISE: dict[str, Maker] = {
    """Abs Atan Asinh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Mish Neg
    Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Swish Tan Tanh ThresholdedRelu Identity Dropout""": lambda n: (
        Node(rows(n))
    ),
    "Acos Asin Atanh Log Reciprocal Sqrt": lambda n: Node(f(128 * n, 768)),
    "Acosh": lambda n: Node(1 + f(128 * n, 768)),
    "Expm1 Log1p": lambda n: Node(f(128 * n, 768), opset=29),
    "Add Sub Mul Div Max Min Mean Sum PRelu Equal Greater GreaterOrEqual Less LessOrEqual": lambda n: (
        Node(rows(n), rows(n))
    ),
    "Pow": lambda n: Node(f(128 * n, 768), rows(n)),
    "Mod": lambda n: Node(below(999, 128 * n, 768), 1 + below(99, 128 * n, 768)),
    "Mod/float": lambda n: Node(rows(n), f(128 * n, 768), fmod=1),
    "And Or Xor": lambda n: Node(bools(128 * n, 768), bools(128 * n, 768)),
    "Not": lambda n: Node(bools(128 * n, 768)),
    "BitwiseAnd BitwiseOr BitwiseXor": lambda n: Node(u8(128 * n, 768), u8(128 * n, 768)),
    "BitwiseNot": lambda n: Node(u8(128 * n, 768)),
    "BitShift": lambda n: Node(u8(128 * n, 768), u8(128 * n, 768) % 8, direction="LEFT"),
    "Where": lambda n: Node(bools(128 * n, 768), rows(n), rows(n)),
    "Clip": lambda n: Node(rows(n), const(0, np.float32), const(1, np.float32)),
    "Cast": lambda n: Node(rows(n), to=7),
    "Cast/half": lambda n: Node(rows(n), to=10),
    "CastLike": lambda n: Node(rows(n), const(0, np.int32)),
    "BitCast": lambda n: Node(rows(n), to=6, opset=26),
    "SwiGLU": lambda n: Node(rows(n), rows(n), opset=28),
    "GeGLU": lambda n: Node(rows(n), rows(n), opset=29),
    "Affine ParametricSoftplus ScaledTanh": lambda n: Node(rows(n), alpha=0.5, beta=2.0, opset=8),
    "Scale": lambda n: Node(rows(n), scale=0.5, opset=8),
    "ImageScaler": lambda n: Node(image(n), bias=[0.5] * 64, scale=2.0, opset=8),
    "QuantizeLinear": lambda n: Node(rows(n), *QUANTIZED),
    "DequantizeLinear": lambda n: Node(u8(128 * n, 768), *QUANTIZED),
    "DynamicQuantizeLinear": lambda n: Node(rows(n), outputs=3),
}

REDUCTIONS: dict[str, Maker] = {
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare": lambda n: (
        Node(0.5 + f(128 * n, 768), const([1]))
    ),
    "ReduceSum/columns ReduceMax/columns": lambda n: Node(rows(n), const([0])),
    "ArgMax ArgMin": lambda n: Node(rows(n), axis=1),
    "Softmax LogSoftmax Hardmax LpNormalization": lambda n: Node(rows(n)),
    "CumSum": lambda n: Node(rows(n), const(1)),
    "CumProd": lambda n: Node(0.5 + f(128 * n, 768), const(1), opset=26),
    "LogCumSumExp": lambda n: Node(rows(n), axis=1, opset=29),
    "TopK": lambda n: Node(rows(n), const([10]), outputs=2),
    "LayerNormalization": lambda n: Node(rows(n), w(768), w(768)),
    "RMSNormalization SimplifiedLayerNormalization": lambda n: Node(rows(n), w(768)),
    "BatchNormalization": lambda n: Node(image(n), w(64), w(64), w(64), Weight(f(64))),
    "InstanceNormalization": lambda n: Node(image(n), w(64), w(64)),
    "GroupNormalization": lambda n: Node(image(n), w(64), w(64), num_groups=8),
    "MeanVarianceNormalization GlobalAveragePool GlobalMaxPool": lambda n: Node(image(n)),
    "GlobalLpPool": lambda n: Node(image(n), opset=21),
    "LRN": lambda n: Node(image(n), size=5),
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss": lambda n: Node(
        rows(n), below(768, 128 * n)
    ),
    "Det": lambda n: Node(signed(100 * n, 8, 8)),
}

LAYERS: dict[str, Maker] = {
    "MatMul Gemm": lambda n: Node(rows(n), w(768, 256)),
    "Einsum": lambda n: Node(heads(n), heads(n), equation="bhqd,bhkd->bhqk"),
    "MatMulInteger": lambda n: Node(u8(128 * n, 768), w8(768, 256), ZERO),
    "QLinearMatMul": lambda n: Node(
        u8(128 * n, 768), *QUANTIZED, w8(768, 256), SCALE, SIGNED_ZERO, *QUANTIZED
    ),
    "Conv": lambda n: Node(image(n), w(64, 64, 3, 3), pads=PADS),
    "Conv/pointwise": lambda n: Node(image(n), w(64, 64, 1, 1)),
    "Conv/depthwise": lambda n: Node(image(n), w(64, 1, 3, 3), pads=PADS, group=64),
    "Conv/depthwise7": lambda n: Node(image(n), w(64, 1, 7, 7), pads=[3] * 4, group=64),
    "Conv/dilated": lambda n: Node(
        signed(n, 256, 33, 33), w(128, 256, 3, 3), pads=[36] * 4, dilations=[36, 36]
    ),
    "ConvTranspose": lambda n: Node(image(n), w(64, 16, 2, 2), strides=[2, 2]),
    "ConvInteger": lambda n: Node(u8(n, 64, 28, 28), Weight(u8(64, 64, 3, 3)), ZERO, pads=PADS),
    "QLinearConv": lambda n: Node(
        u8(n, 64, 28, 28), *QUANTIZED, w8(64, 64, 3, 3), SCALE, SIGNED_ZERO, *QUANTIZED, pads=PADS
    ),
    "DeformConv": lambda n: Node(
        signed(n, 32, 28, 28), w(32, 32, 3, 3), signed(n, 18, 28, 28), pads=PADS
    ),
    "CausalConvWithState": lambda n: Node(signed(n, 768, 128), w(768, 1, 4), outputs=2, opset=27),
    "MaxPool AveragePool LpPool": lambda n: Node(
        signed(n, 64, 112, 112), kernel_shape=[3, 3], strides=[2, 2], pads=PADS
    ),
    "MaxPool/unpadded": lambda n: Node(image(n), kernel_shape=[2, 2], strides=[2, 2]),
    "MaxUnpool": lambda n: Node(
        signed(n, 16, 28, 28),
        np.arange(n * 16 * 784).reshape(n, 16, 28, 28) * 4,
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    "Resize": lambda n: Node(image(n), None, const([1, 1, 2, 2], np.float32), mode="linear"),
    "Resize/nearest": lambda n: Node(image(n), None, const([1, 1, 2, 2], np.float32)),
    "Resize/cubic": lambda n: Node(
        signed(n, 3, 224, 224), None, const([1, 1, 1.5, 1.5], np.float32), mode="cubic"
    ),
    "Upsample": lambda n: Node(image(n), const([1, 1, 2, 2], np.float32), opset=9),
    "GridSample": lambda n: Node(image(n), f(n, 56, 56, 2)),
    "AffineGrid": lambda n: Node(f(n, 2, 3), const([n, 3, 224, 224])),
    "RoiAlign": lambda n: Node(
        signed(1, 256, 50, 50),
        boxes(10 * n),
        below(1, 10 * n),
        output_height=7,
        output_width=7,
        opset=21,
    ),
    "RoiAlign/sampled": lambda n: Node(
        signed(1, 256, 50, 50),
        boxes(10 * n),
        below(1, 10 * n),
        output_height=7,
        output_width=7,
        opset=21,
        sampling_ratio=2,
    ),
    "MaxRoiPool": lambda n: Node(
        signed(1, 256, 50, 50),
        np.pad(boxes(10 * n), [(0, 0), (1, 0)]),
        pooled_shape=[7, 7],
        opset=21,
    ),
    "NonMaxSuppression": lambda n: Node(
        boxes(1000)[None], f(1, 8 * n, 1000), const([100]), const([0.5], np.float32)
    ),
    "Attention": lambda n: Node(heads(n), heads(n), heads(n)),
    "LinearAttention": lambda n: Node(
        f(n, 64, 256),
        f(n, 64, 256),
        f(n, 64, 256),
        outputs=2,
        q_num_heads=4,
        kv_num_heads=4,
        update_rule="linear",
        opset=27,
    ),
    "RotaryEmbedding": lambda n: Node(heads(n), f(n, 128, 32), f(n, 128, 32)),
    "RNN": recurrent(1),
    "GRU": recurrent(3),
    "LSTM": recurrent(4),
    "DFT": lambda n: Node(signed(16 * n, 512, 1)),
    "STFT": lambda n: Node(signed(1, 16000 * n, 1), const(160), Weight(f(512))),
    "BlackmanWindow HammingWindow HannWindow": lambda n: Node(np.array(4096 * n)),
    "MelWeightMatrix": lambda n: Node(
        np.array(80),
        np.array(512 * n),
        np.array(16000),
        np.array(0, np.float32),
        np.array(8000, np.float32),
    ),
}

MOVEMENT: dict[str, Maker] = {
    "Transpose": lambda n: Node(rows(n)),
    "Transpose/heads": lambda n: Node(heads(n), perm=[0, 2, 1, 3]),
    "Flatten Squeeze Shape Size Trilu EyeLike": lambda n: Node(rows(n)),
    "Reshape": lambda n: Node(rows(n), const([-1, 64])),
    "Unsqueeze": lambda n: Node(rows(n), const([0])),
    "Concat": lambda n: Node(image(n), image(n), axis=1),
    "Split": lambda n: Node(rows(n), axis=1, num_outputs=3, outputs=3),
    "Slice": lambda n: Node(rows(n), const([64]), const([704]), const([1])),
    "DynamicSlice": lambda n: Node(rows(n), const([64]), const([704]), const([1]), opset=9),
    "Crop": lambda n: Node(image(n), border=[4] * 4, opset=8),
    "CenterCropPad": lambda n: Node(image(n), const([48, 64]), axes=[2, 3]),
    "Pad": lambda n: Node(image(n), const([0, 0, 1, 1] * 2)),
    "Pad/reflect": lambda n: Node(image(n), const([0, 0, 1, 1] * 2), mode="reflect"),
    "Expand": lambda n: Node(f(1, 768), const([128 * n, 768])),
    "Tile": lambda n: Node(rows(n), const([2, 2])),
    "DepthToSpace SpaceToDepth": lambda n: Node(image(n), blocksize=2),
    "Col2Im": lambda n: Node(signed(n, 144, 784), const([28, 28]), const([3, 3]), pads=PADS),
    "ReverseSequence": lambda n: Node(signed(128, n, 768), 1 + below(128, n)),
    "Gather": lambda n: Node(w(5000, 768), below(5000, 128 * n)),
    "GatherElements": lambda n: Node(rows(n), below(768, 128 * n, 768), axis=1),
    "GatherND": lambda n: Node(rows(n), below(128, 10000 * n, 2)),
    "ScatterElements": lambda n: Node(
        rows(n), np.tile(RNG.permutation(768)[:64], (128 * n, 1)), f(128 * n, 64), axis=1
    ),
    "Scatter": lambda n: Node(
        rows(n), np.tile(RNG.permutation(768)[:64], (128 * n, 1)), f(128 * n, 64), axis=1, opset=10
    ),
    "ScatterND": lambda n: Node(rows(n), RNG.permutation(128 * n)[: 32 * n, None], f(32 * n, 768)),
    "TensorScatter": lambda n: Node(heads(n), f(n, 12, 1, 64), below(128, n)),
    "OneHot": lambda n: Node(below(768, 128 * n), const(768), const([0, 1], np.float32)),
    "Range": lambda n: Node(np.array(0), np.array(50000 * n), np.array(1)),
    "ConstantOfShape": lambda n: Node(np.array([128 * n, 768])),
    "NonZero": lambda n: Node(bools(128 * n, 768)),
    "Compress": lambda n: Node(f(50000 * n), bools(50000 * n)),
    "Unique": lambda n: Node(below(1000, 10000 * n), outputs=4),
}

ON_THE_HOST: dict[str, Maker] = {
    "RandomNormal RandomUniform": lambda n: Node(shape=[128 * n, 768], opset=21),
    "RandomNormalLike RandomUniformLike Bernoulli": lambda n: Node(f(128 * n, 768), opset=21),
    "Multinomial": lambda n: Node(rows(n), sample_size=8, opset=21),
    "SequenceConstruct": lambda n: Node(rows(n), rows(n)),
    "SequenceEmpty": lambda n: Node(),
    "SequenceLength SequenceErase": lambda n: Node(sequence(n)),
    "SequenceAt": lambda n: Node(sequence(n), const(3)),
    "SequenceInsert": lambda n: Node(sequence(n), f(256)),
    "ConcatFromSequence": lambda n: Node(sequence(n), axis=0),
    "SplitToSequence": lambda n: Node(rows(n)),
    "SequenceMap": lambda n: Node(
        sequence(n), body=body("(float[256] a) => (float[256] b) { b = Neg(a) }")
    ),
    "Optional OptionalGetElement OptionalHasElement": lambda n: Node(rows(n)),
    "If": lambda n: Node(np.array(True), then_branch=branch(n), else_branch=branch(n)),
    "Loop": lambda n: Node(
        np.array(100 * n),
        np.array(True),
        f(256),
        body=body(
            "(int64 i, bool c, float[256] a) => (bool d, float[256] b) { d = Identity(c)  b = Tanh(a) }"
        ),
    ),
    "Scan": lambda n: Node(
        f(256),
        f(100 * n, 256),
        num_scan_inputs=1,
        body=body("(float[256] a, float[256] x) => (float[256] b) { b = Add(a, x) }"),
    ),
    "StringConcat": lambda n: Node(words(1000 * n), words(1000 * n)),
    "StringSplit": lambda n: Node(words(1000 * n), delimiter="r", outputs=2),
    "StringNormalizer": lambda n: Node(words(1000 * n), case_change_action="UPPER", locale="C"),
    "RegexFullMatch": lambda n: Node(words(1000 * n), pattern=r"w\w+1\d*"),
    "TfIdfVectorizer": lambda n: Node(
        below(500, 32 * n, 100),
        mode="TF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        ngram_indexes=range(500),
        pool_int64s=range(500),
    ),
}

OPS = ELEMENTWISE | REDUCTIONS | LAYERS | MOVEMENT | ON_THE_HOST
