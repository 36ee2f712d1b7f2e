"""Each op's FLOP formula, as docs/inspecting.md gives it."""

import re

import numpy as np
import pytest

import clusterjit
from helpers import parse

ML = {"ai.onnx.ml": 3}


def case(inputs, node, flops, constants=""):
    """`node` is such as "Relu(x)", with `flops` at the extents that `inputs` declares."""
    op = re.search(r"(\w+)[<(]", node)[1]
    return pytest.param(op, inputs, node, constants, flops, id=node[:60])


def each(ops, inputs, call, flops, constants=""):
    return [case(inputs, op + call, flops, constants) for op in ops.split()]


X, PAIR = "float[3,5] x", "float[3,1] x, float[5] z"
IMAGE = "float[2,6,7,9] x"
PIXELS = 2 * 6 * 7 * 9
CHANNELS = f"{IMAGE}, float[6] c"
BYTES = "uint8[2,3,5] a, uint8[5,7] b, float s, uint8 z"
FILTERS = "uint8[2,3,7,9] x, uint8[4,3,3,3] w, float s, uint8 z"

CASES = [
    *each(
        "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Clip Cos Cosh Elu Erf Exp Floor HardSigmoid "
        "IsInf IsNaN LeakyRelu Log Neg Reciprocal Relu Round Selu Shrink Sign Sin Sinh Softplus "
        "Softsign Sqrt Tan Tanh ThresholdedRelu",
        X,
        "(x)",
        15,
    ),
    *each(
        "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Pow Sub Sum",
        PAIR,
        "(x, z)",
        15,
    ),
    *each("And Or Xor", "bool[3,1] x, bool[5] z", "(x, z)", 15),
    *each("BitwiseAnd BitwiseOr BitwiseXor Mod", "int32[3,1] x, int32[5] z", "(x, z)", 15),
    case("uint8[3,5] x", 'BitShift<direction="LEFT">(x, x)', 15),
    case("int32[3,5] x", "BitwiseNot(x)", 15),
    case("bool[3,5] x", "Not(x)", 15),
    case(f"{X}, float[5] z", "PRelu(x, z)", 15),
    case(f"{PAIR}, bool c", "Where(c, x, z)", 15),
    case(PAIR, "Sum(x, z, x)", 2 * 15),
    case(PAIR, "Mean(x, z, x)", 3 * 15),
    case(X, "HardSwish(x)", 2 * 15),
    *each("Sigmoid Softmax LogSoftmax Hardmax Mish LpNormalization", X, "(x)", 3 * 15),
    case(X, "Swish(x)", 4 * 15),
    case(X, "Gelu(x)", 5 * 15),
    *each("Expm1 Log1p Scale", X, "(x)", 15),
    case(X, "Affine(x)", 2 * 15),
    *each("ParametricSoftplus ScaledTanh", X, "<alpha=2.0, beta=3.0>(x)", 3 * 15),
    case(IMAGE, "ImageScaler(x)", 2 * PIXELS),
    case(X, "SwiGLU(x, x)", 5 * 15),
    case(X, "GeGLU(x, x)", 6 * 15),
    case(X, "LogCumSumExp(x)", 3 * 15),
    case(f"{X}, float[4,5,7] w, int64[3,2] g", "GroupedMatMul(x, w, g)", 2 * (3 * 2 * 7) * 5),
    case(f"{X}, float[7,5] z", "com.microsoft.CDist(x, z)", 2 * (3 * 7) * 5),
    case("float[2,3,3] x", "com.microsoft.Inverse(x)", 2 * (2 * 3**3)),
    case("uint8[3,5] x", "Pack<bits=3>(x)", 2 * 15),
    case("uint8[3,2] x", "Unpack<bits=3>(x, n)", 2 * 15, "int64 n = {5}"),
    case("uint8[18] x", 'DequantizePacked<format="gguf:q4_0", shape=[32]>(x)', 2 * 32),
    # Normalisations.
    case(CHANNELS, "BatchNormalization(x, c, c, c, c)", 2 * PIXELS),
    case(CHANNELS, "InstanceNormalization(x, c, c)", 6 * PIXELS),
    case(CHANNELS, "GroupNormalization<num_groups=2>(x, c, c)", 6 * PIXELS),
    case(f"{X}, float[5] s", "LayerNormalization(x, s)", 6 * 15),
    case(f"{X}, float[5] s", "RMSNormalization(x, s)", 4 * 15),
    case(IMAGE, "MeanVarianceNormalization(x)", 4 * PIXELS),
    case(IMAGE, "LRN<size=3>(x)", (3 + 4) * PIXELS),
    # Reductions.
    *each(
        "ArgMax ArgMin GlobalAveragePool GlobalLpPool GlobalMaxPool ReduceL1 ReduceL2 ReduceLogSum "
        "ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare",
        IMAGE,
        "(x)",
        PIXELS,
    ),
    *each("CumSum CumProd", X, "(x, k)", 15, "int64 k = {1}"),
    case(X, "y, i = TopK(x, k)", 15, "int64[1] k = {2}"),
    *each(
        "AveragePool LpPool MaxPool",
        IMAGE,
        "<kernel_shape=[3,2], strides=[2,1]>(x)",
        (2 * 6 * 3 * 8) * 6,
    ),
    # Products.
    case("float[2,3,5] a, float[5,7] b", "MatMul(a, b)", 2 * (2 * 3 * 7) * 5),
    case("float[5] a, float[4,1,5,7] b", "MatMul(a, b)", 2 * (4 * 7) * 5),
    case("float[3,5] a, float[5,7] b", "Gemm(a, b)", 2 * 3 * 5 * 7 + 3 * 7),
    case("float[5,3] a, float[7,5] b, float[7] c", "Gemm<transA=1, transB=1>(a, b, c)", 231),
    case(BYTES, "MatMulInteger(a, b)", 2 * (2 * 3 * 7) * 5),
    case(BYTES, "QLinearMatMul(a, s, z, b, s, z, s, z)", 2 * (2 * 3 * 7) * 5),
    case("float[2,3,3] x", "Det(x)", 2 * (2 * 3**3) // 3),
    case("float[2,3,5] a, float[2,5,7] b", 'Einsum<equation="bij,bjk->bik">(a, b)', 2 * 210),
    case("float[3] a, float[5] b", 'Einsum<equation="i,j->ij">(a, b)', 15),
    case(X, 'Einsum<equation="ij->ji">(x)', 0),
    case(X, 'Einsum<equation="ij->i">(x)', 15),
    # From the right, since that is the cheaper order.
    case(
        "float[30,20] a, float[20,40] b, float[40] c",
        'Einsum<equation="ij,jk,k->i">(a, b, c)',
        2 * 20 * 40 + 2 * 30 * 20,
    ),
    # Convolutions.
    case(
        f"{IMAGE}, float[4,3,3,2] w, float[4] b",
        "Conv<group=2, strides=[2,1]>(x, w, b)",
        2 * (2 * 4 * 3 * 8) * 3 * 6,
    ),
    case(
        f"{IMAGE}, float[6,4,2,2] w",
        "ConvTranspose<strides=[2,2]>(x, w)",
        2 * (2 * 4 * 14 * 18) * 4 * 4,
    ),
    case(FILTERS, "ConvInteger(x, w)", 2 * (2 * 4 * 5 * 7) * 27),
    case(FILTERS, "QLinearConv(x, s, z, w, s, z, s, z)", 2 * (2 * 4 * 5 * 7) * 27),
    case(
        f"{IMAGE}, float[4,6,2,2] w, float[2,8,6,8] o",
        "DeformConv(x, w, o)",
        2 * (2 * 4 * 6 * 8) * 24,
    ),
    case("float[2,3,5] x, float[3,1,4] w", "y, s = CausalConvWithState(x, w)", 2 * 30 * 4),
    # Recurrent layers: 5 steps, a batch of 3, 7 inputs and 4 hidden units.
    *(
        case(
            f"float[{'3,5' if layout else '5,3'},7] x, float[{ways},{4 * gates},7] w, "
            f"float[{ways},{4 * gates},4] r",
            f'{op}<hidden_size=4, layout={layout}, direction="{direction}">(x, w, r)',
            2 * 5 * 3 * (7 + 4) * gates * 4,
        )
        for op, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]
        for direction, ways, layout in [("forward", 1, 0), ("bidirectional", 2, 1)]
    ),
    # Attention: a batch of 2, 4 heads on 2 for keys, 3 queries, 5 keys, and heads of 8 and 6.
    case(
        "float[2,4,3,8] q, float[2,2,5,8] k, float[2,2,5,6] v",
        "Attention(q, k, v)",
        2 * (2 * 4 * 3 * 5) * (8 + 6),
    ),
    case(
        "float[2,3,32] q, float[2,5,16] k, float[2,5,12] v, float[2,2,9,8] pk, float[2,2,9,6] pv",
        'y, nk, nv = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v, "", pk, pv)',
        2 * (2 * 4 * 3 * (9 + 5)) * (8 + 6),
    ),
    case(
        "float[2,3,16] q, float[2,3,12] v",
        'y, s = LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear">(q, q, v)',
        4 * (2 * 3 * 2) * 8 * 6,
    ),
    case("float[2,4,3,8] x, float[2,3,4] t", "RotaryEmbedding(x, t, t)", 3 * 192),
    # Quantisation.
    case(f"{X}, float s", "QuantizeLinear(x, s)", 2 * 15),
    case("int8[3,5] x, float s", "DequantizeLinear(x, s)", 2 * 15),
    case(X, "y, s, z = DynamicQuantizeLinear(x)", 4 * 15),
    # Sampling.
    case(IMAGE, 'Resize(x, "", s)', 0, "float[4] s = {1, 1, 2, 2}"),
    case(
        IMAGE,
        'Resize<mode="linear">(x, "", s)',
        2 * 2 * (3 * PIXELS),
        "float[4] s = {1, 1, 1, 3}",
    ),
    case(f"{IMAGE}, float[2,3,5,2] g", "GridSample(x, g)", 2 * 4 * (2 * 6 * 15)),
    case("float[2,2,3] t", "AffineGrid(t, n)", 2 * 2 * (2 * 15 * 2), "int64[4] n = {2, 1, 3, 5}"),
    case(
        f"{IMAGE}, float[3,4] r, int64[3] i",
        "RoiAlign<sampling_ratio=2, output_height=2, output_width=5>(x, r, i)",
        8 * 4 * (3 * 6 * 10),
    ),
    # Signals.
    case("float[3,16,1] x", "DFT(x)", 3 * 5 * 16 * 4),
    case("float[2,40,1] x, float[16] w", "STFT(x, k, w)", 2 * 4 * 5 * 16 * 4, "int64 k = {8}"),
    # The rest.
    case(f"{X}, int64[3] t", "NegativeLogLikelihoodLoss(x, t)", 2 * 3),
    case(f"{X}, int64[3] t", "SoftmaxCrossEntropyLoss(x, t)", 3 * 15 + 2 * 3),
    case(f"{X}, int64[2,5] i, float[2,5] u", 'ScatterElements<reduction="add">(x, i, u)', 10),
    case(f"{X}, int64[2,1] i, float[2,5] u", 'ScatterND<reduction="add">(x, i, u)', 10),
    case("float[1,4,6] x", "Col2Im(x, n, b)", 24, "int64[2] n = {3, 4}, int64[2] b = {2, 2}"),
    case(X, "ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x)", 2 * 15),
    case(X, "ai.onnx.ml.Imputer<imputed_value_floats=[1.0]>(x)", 15),
    case(X, "ai.onnx.ml.Binarizer(x)", 15),
    case(X, "ai.onnx.ml.Normalizer(x)", 3 * 15),
    # Data movement.
    *each("Dropout Flatten Identity Shape Size Squeeze Transpose Trilu", X, "(x)", 0),
    *each("Reshape Tile", X, "(x, n)", 0, "int64[2] n = {5, 3}"),
    *each("Unsqueeze Gather", X, "(x, n)", 0, "int64[1] n = {1}"),
    case(X, "Cast<to=11>(x)", 0),
    case(f"{X}, double z", "CastLike(x, z)", 0),
    case(X, "Concat<axis=0>(x, x)", 0),
    case(X, "Expand(x, n)", 0, "int64[3] n = {2, 1, 1}"),
    case(X, "Pad(x, n)", 0, "int64[4] n = {1, 1, 1, 1}"),
    case(X, "Slice(x, a, b)", 0, "int64[1] a = {1}, int64[1] b = {3}"),
    case(X, "y, w = Split<num_outputs=2>(x)", 0),
    case(f"{X}, int64[2,5] i, float[2,5] u", "ScatterElements(x, i, u)", 0),
]


def flops_of(inputs, node, constants, **dims):
    node = node if re.match(r"[\w, ]+ = ", node) else f"y = {node}"
    constants = f"<{constants}>" if constants else ""
    model = parse(
        f"({inputs}) => (y) {constants} {{ {node} }}", opset=29, domains=ML | {"com.microsoft": 1}
    )
    (analysed,) = clusterjit.analyze(model, kernels=False, dims=dims).file_graph.nodes
    assert analysed.HasField("flops"), analysed.error
    return analysed.flops


@pytest.mark.parametrize(("op", "inputs", "node", "constants", "flops"), CASES)
def test_formula(op, inputs, node, constants, flops):
    got = flops_of(inputs, node, constants)
    assert (got.value, got.expression, got.symbolic) == (flops, str(flops), False)


def evaluate(expression, **dims):
    functions = {"floordiv": lambda a, b: a // b, "min": min, "max": max}
    return eval(expression, {"__builtins__": {}}, functions | dims)


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        ("float[{n},3,{m}] a, float[{m},7] b", "MatMul(a, b)"),
        ("float[{n},3,{m},{m}] x, float[4,3,3,3] w", "Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)"),
        ("float[{n},3,{m},5] x, float[3,4,3,3] w", "ConvTranspose<strides=[2,2]>(x, w)"),
        ("float[{n},3,{m},9] x", "MaxPool<kernel_shape=[3,3], strides=[2,2]>(x)"),
        ("float[{m},{n},7] x, float[1,16,7] w, float[1,16,4] r", "LSTM<hidden_size=4>(x, w, r)"),
        ("float[{n},4,{m},8] q", "Attention<is_causal=1>(q, q, q)"),
        ("float[{n},{m},4,8] q", 'Einsum<equation="bsnh,btnh->bnts">(q, q)'),
        ("float[{n},{m},5] x, float[5] s", "LayerNormalization(x, s)"),
    ],
)
def test_expression_gives_the_count_of_each_static_shape(inputs, node):
    expression = flops_of(inputs.format(n="n", m="m"), node, "").expression
    for n, m in [(1, 6), (3, 11), (5, 64)]:
        static = flops_of(inputs.format(n=n, m=m), node, "").value
        assert evaluate(expression, n=n, m=m) == static > 0
        assert flops_of(inputs.format(n="n", m="m"), node, "", n=n, m=m).value == static


def mlp(batch):
    weights = {"w1": (16, 32), "b1": (32,), "w2": (32, 8), "b2": (8,)}
    return parse(
        f"""(float[{batch},16] x) => (float[{batch},8] y) {{
          h = Gemm(x, w1, b1)  r = Relu(h)  y = Gemm(r, w2, b2)
        }}""",
        weights={name: np.ones(shape, np.float32) for name, shape in weights.items()},
    )


def test_mlp():
    analysis = clusterjit.analyze(mlp(4))
    assert [node.flops.expression for node in analysis.graph.nodes] == ["4224", "128", "2080"]
    totals = [(entry.op, entry.count, entry.flops.value) for entry in analysis.ops]
    assert totals == [("Gemm", 2, 6304), ("Relu", 1, 128)]
    assert (analysis.flops.value, analysis.clusters[0].flop_share) == (6432, 1)


def test_mlp_with_a_dynamic_batch():
    analysis = clusterjit.analyze(mlp("batch"), dims={"batch": 4})
    flops = [(node.flops.expression, node.flops.value) for node in analysis.graph.nodes]
    assert flops == [("1056*batch", 4224), ("32*batch", 128), ("520*batch", 2080)]
    assert [entry.flops.expression for entry in analysis.ops] == ["1576*batch", "32*batch"]


def test_work_that_is_not_known_is_not_zero():
    model = parse(
        """(float[4] x) => (y) {
          a = my.Op(x)  b = Exp(a)  c = Transpose(b)  i = NonZero(x)  f = Cast<to=1>(i)  y = Add(c, f)
        }""",
        domains={"my": 1},
    )
    analysis = clusterjit.analyze(model)
    known = {node.op: node.HasField("flops") for node in analysis.graph.nodes}
    assert [op for op in known if known[op]] == ["Transpose", "Cast"]
    assert analysis.unknown_flops == 4


def test_huge_counts_do_not_wrap():
    model = parse("(float[n,n] x) => (y) { y = MatMul(x, x) }")
    analysis = clusterjit.analyze(model, dims={"n": 2**22}, kernels=False)
    assert analysis.flops.value == 2**63 - 1


def test_a_name_that_is_an_expression_is_bracketed():
    model = parse("(float[n,3] x) => (y) { y = Relu(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    assert clusterjit.analyze(model, kernels=False).flops.expression == "3*(past + 1)"


def test_the_compiler_counts_products_of_bytes_one_by_one():
    weights = {"w": np.ones((64, 48), np.int8)}
    model = parse("(uint8[24,64] x) => (y) { y = MatMulInteger(x, w) }", weights=weights)
    analysis = clusterjit.analyze(model)
    most = max(kernel.flops for kernel in analysis.clusters[0].kernels)
    assert analysis.flops.value <= most < 1.1 * analysis.flops.value
