"""The ops of ONNX Runtime's optimisers, other than attention."""

import numpy as np
import pytest

import clusterjit
from helpers import parse, random
from seeded_variants import contrib, sweep
from single_op import Op, ints


def gelu(d):
    x = d.floats(*d.pick([(19,), (3, 8), (2, 3, 5)])) * 3
    bias = d.floats(x.shape[-1])
    return d.pick(
        [
            contrib("Gelu", x),
            contrib("BiasGelu", x, bias),
            contrib("FastGelu", x, d.maybe(bias)),
            contrib("QuickGelu", x, **d.some(alpha=[1.0, -0.5])),
        ]
    )


def fused_conv(d):
    rank, group = d.pick([1, 2]), d.pick([1, 2])
    inputs = d.floats(2, 4, *[7] * rank), d.floats(6, 4 // group, *[3] * rank), d.maybe(d.floats(6))
    attributes = d.some(strides=[[2] * rank], dilations=[[2] * rank], pads=[[1, 0] * rank])
    (plain,) = Op("Conv", *inputs, group=group, **attributes).run(auto_jit="off", cache_dir="")
    parameters = {"LeakyRelu": [0.3], "Clip": [-0.5, 2.0], "HardSigmoid": [0.3, 0.6]}
    attributes |= d.some(activation=["Relu", "Tanh", "Sigmoid", "HardSwish", *parameters])
    if values := parameters.get(attributes.get("activation")):
        attributes["activation_params"] = values
    return contrib("FusedConv", *inputs, d.maybe(d.floats(*plain.shape)), group=group, **attributes)


def fused_gemm(d):
    attributes = d.some(transA=[1], transB=[1], alpha=[0.5], beta=[0.0, 2.0])
    a, b = d.floats(3, 5), d.floats(5, 9)
    a, b = (x.T.copy() if f"trans{n}" in attributes else x for x, n in [(a, "A"), (b, "B")])
    names = """Celu Elu HardSigmoid LeakyRelu ParametricSoftplus Relu ScaledTanh Selu Sigmoid Softplus
        Softsign Tanh ThresholdedRelu"""
    attributes |= {"activation_alpha": 0.3, "activation_beta": 0.6, "activation_gamma": 2.0}
    c = d.maybe(d.floats(*d.pick([(9,), (3, 1), (3, 9)])))
    return contrib("FusedGemm", a, b, c, activation=d.pick(names.split()), **attributes)


def fused_matmul(d):
    op = d.pick(["FusedMatMul", "FusedMatMul", "TransposeMatMul"])
    shapes = d.pick(
        [((2, 3, 4, 5), (2, 3, 5, 6)), ((2, 4, 5), (5, 6)), ((5,), (5, 3)), ((4, 5), (5,))]
    )
    attributes = d.some(transA=[1], transB=[1], alpha=[0.25])
    if op == "FusedMatMul" and len(shapes[1]) == 4:
        attributes |= d.some(transBatchA=[1], transBatchB=[1])
    if len(shapes[1]) == 1:
        attributes.pop("transA", None)  # ONNX Runtime gets that wrong: see below.
    operands = []
    for name, shape in zip("AB", shapes, strict=True):
        x = d.floats(*shape)
        x = x.swapaxes(-1, -2) if f"trans{name}" in attributes and x.ndim > 1 else x
        operands.append((np.moveaxis(x, -2, 0) if f"transBatch{name}" in attributes else x).copy())
    return contrib(op, *operands, **attributes)


def simplified_normalization(d):
    attributes = d.some(axis=[-1, 1, 0], epsilon=[0.5], stash_type=[1])
    x = d.floats(2, 3, 9).astype(d.pick([np.float32, np.float32, np.float16]))
    scale = d.floats(*d.pick([x.shape[attributes.get("axis", -1) :], (9,)]))
    return Op("SimplifiedLayerNormalization", x, scale, outputs=d.pick([1, 2]), **attributes)


def skip_normalization(d):
    shape = d.pick([(2, 3, 17), (3, 17)])
    skip = d.floats(*d.pick([shape, (3, 17), (1, 3, 17)[-len(shape) :]]))
    op, vectors = d.pick([("SkipLayerNormalization", 2), ("SkipSimplifiedLayerNormalization", 1)])
    inputs = d.floats(*shape), skip, d.floats(17), *(d.maybe(d.floats(17)) for _ in range(vectors))
    return contrib(op, *inputs, outputs=d.pick([1, 4]), **d.some(epsilon=[0.5]))


def embedding_ids(d):
    """Of words and of segments, and a mask."""
    return d.integers(0, 10, 2, 5), d.maybe(d.integers(0, 1, 2, 5)), d.maybe(d.integers(0, 1, 2, 5))


EMBEDDING_SHAPES = [(11, 12), (7, 12), (2, 12), (12,), (12,)]


def embed_normalization(d):
    words, segments, mask = embedding_ids(d)
    tables = [d.floats(*shape) for shape in EMBEDDING_SHAPES]
    tables[2] = None if segments is None else tables[2]
    positions = d.maybe(d.integers(0, 6, d.pick([1, 2]), 5))
    weights = [2 + i for i, table in enumerate(tables) if table is not None]
    options = {"outputs": d.pick([2, 3]), "weights": weights, **d.some(epsilon=[0.5])}
    return contrib("EmbedLayerNormalization", words, segments, *tables, mask, positions, **options)


def quantized_embed_normalization(d):
    words, segments, mask = embedding_ids(d)
    low, dtype = d.pick([(0, np.uint8), (-128, np.int8)])
    tables = [d.integers(low, low + 255, *shape, dtype=dtype) for shape in EMBEDDING_SHAPES]
    scales = [np.float32(d.pick([0.01, 0.02, 0.03])) for _ in tables]
    zeros = [d.integers(low + 100, low + 150, dtype=dtype) for _ in tables]
    if segments is None:
        tables[2] = scales[2] = zeros[2] = None
    weights = [2 + i for i, table in enumerate(tables) if table is not None]
    inputs = words, segments, *tables, mask, *scales, *zeros
    options = {"outputs": 2, "weights": weights, **d.some(epsilon=[0.5])}
    return contrib("QEmbedLayerNormalization", *inputs, **options)


def rotary_embedding(d):
    x = d.floats(*d.pick([(2, 3, 4 * 8), (2, 4, 3, 8)]))
    attributes = d.some(interleaved=[0, 1], rotary_embedding_dim=[4, 8], scale=[2.0])
    if "rotary_embedding_dim" in attributes or d.flip():
        attributes["num_heads"] = 4
    columns = d.pick([4, attributes.get("rotary_embedding_dim", 8) // 2])
    positions = d.pick([ints(5), d.integers(0, 8, 2, 3, dtype=np.int64)])
    tables = d.floats(9, columns), d.floats(9, columns)
    return contrib("RotaryEmbedding", x, positions, *tables, **attributes)


VARIANTS = [
    gelu,
    fused_conv,
    fused_gemm,
    fused_matmul,
    simplified_normalization,
    skip_normalization,
    embed_normalization,
    quantized_embed_normalization,
    rotary_embedding,
]


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_match_onnxruntime(variant):
    sweep(variant, compiled=1)


def test_a_transposed_matrix_times_a_vector():
    """ONNX Runtime reshapes the matrix, in place of transposing it."""
    a, b = random(5, 4), random(5)
    contrib("FusedMatMul", a, b, transA=1).gives(a.T @ b)


def test_a_residual_sum_in_float16_keeps_float32_statistics():
    x, skip, gamma = (random(*shape, dtype=np.float16) for shape in [(2, 3, 8), (3, 8), (8,)])
    contrib("SkipLayerNormalization", x, skip, gamma, outputs=4).matches_onnxruntime(2e-3)


@pytest.mark.parametrize(
    ("inputs", "node", "flops"),
    [
        ("float[3,5] x, float[5] b", "BiasGelu(x, b)", 6 * 15),
        ("float[5,3] a, float[5,7] b", "FusedMatMul<transA=1>(a, b)", 2 * 3 * 5 * 7),
        ("float[3,5] a, float[5,7] b", "FusedGemm(a, b)", 3 * 7 * 11),
        ("float[1,2,5] x, float[4,2,3] w", "FusedConv(x, w)", 2 * (4 * 3) * 6),
        ("float[1,3,8] x, float[1,5,8] k", "MultiHeadAttention<num_heads=2>(x, k, k)", 4 * 24 * 5),
        ("float[1,3,4] x, float[4,24] w", "Attention<num_heads=2>(x, w)", 2 * 12 * 24 + 4 * 24 * 3),
        (
            "float[1,1,32] x, float[1,1,9,8] p, int32[1] n",
            'GroupQueryAttention<num_heads=2, kv_num_heads=1>(x, "", "", p, p, n, total)',
            4 * 16 * 6,
        ),
    ],
)
def test_flops(inputs, node, flops):
    graph = f"({inputs}) => (y) <int32 total = {{6}}> {{ y = com.microsoft.{node} }}"
    model = parse(graph, domains={"com.microsoft": 1})
    assert clusterjit.analyze(model, kernels=False).flops.value == flops


X, ROW, TABLE, IDS = random(2, 3, 8), random(8), random(5, 8), np.int32([[0, 1, 4]])
CONV, EMBED = (X, random(4, 3, 2)), (TABLE, TABLE, None, ROW, ROW)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (contrib("BiasGelu", X, random(3)), "the bias must have shape"),
        (contrib("Gelu", IDS), "must hold floats"),
        (contrib("FusedConv", *CONV, activation="Sine"), "unknown activation 'Sine'"),
        (contrib("FusedConv", *CONV, activation="Clip"), "needs 2 activation_params"),
        (contrib("FusedConv", *CONV, None, X), "Z must have shape"),
        (contrib("FusedGemm", TABLE, TABLE, transB=1, activation="Elu"), "activation_alpha"),
        (contrib("FusedMatMul", X, TABLE, transBatchA=1), "the same rank"),
        (contrib("FusedMatMul", X, np.float32(1), transB=1), "no scalar"),
        (Op("SimplifiedLayerNormalization", X, ROW, axis=3), "axis"),
        (contrib("SkipLayerNormalization", X, X, random(3)), "gamma must have shape"),
        (contrib("SkipSimplifiedLayerNormalization", X, TABLE, ROW), "cannot broadcast"),
        (contrib("EmbedLayerNormalization", IDS - 1, None, *EMBED), "out of range"),
        (contrib("EmbedLayerNormalization", np.tile(IDS, 2), None, *EMBED), "out of range"),
        (contrib("EmbedLayerNormalization", IDS, IDS, *EMBED), "given together"),
        (contrib("RotaryEmbedding", X, ints(3), *random(2, 5, 4)), "out of range"),
        (contrib("RotaryEmbedding", X, ints(0), *random(2, 5, 3)), "do not divide"),
        (contrib("RotaryEmbedding", X, ints(0), *random(2, 5, 0)), "do not divide"),
        (contrib("RotaryEmbedding", X, ints(0), *random(2, 5, 3), num_heads=2), "columns"),
        (contrib("RotaryEmbedding", X, ints(0), TABLE, TABLE, rotary_embedding_dim=4), "num_heads"),
    ],
)
def test_bad_nodes_are_explained(op, message):
    op.fails(message)
