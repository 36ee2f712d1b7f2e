"""`decompose-contrib`: ONNX Runtime's own ops become standard ONNX that gives its results."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import clusterjit
from helpers import assert_close, parse, random, run_command
from optimizing import all_nodes, draw_inputs, op_types, optimized, plain_onnxruntime


def integers(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    # ONNX Runtime's products of larger signed bytes saturate on some CPUs.
    low, high = (-60, 60) if limits.min < 0 else (0, limits.max)
    return np.random.default_rng(shape).integers(low, high, shape, dtype)


WEIGHTS = {
    "gamma": random(8),
    "beta": random(8, seed=1),
    "w": random(8, 8),
    "qkv": random(8, 24),
    "qkv_bias": random(24),
    "kernel": random(8, 4, 3, 3),
    "words": random(10, 8),
    "places": random(16, 8),
    "cos": random(16, 2),
    "sin": random(16, 2, seed=1),
    "nibbles": integers(8, 3, 8),
    "crumbs": integers(8, 3, 4),
    "scales": random(24),
    "zeros": integers(16),
    "bytes": integers(8, 8, dtype=np.int8),
    "step": np.float32(0.05),
    "steps": np.abs(random(8)),
    "middle": np.uint8(120),
    "nought": np.int8(0),
    "gates": integers(1, 8, 16, dtype=np.int8),
    "recurrences": integers(1, 4, 16, dtype=np.int8),
    "gate_step": np.float32([0.01]),
    "gate_zero": np.int8([0]),
}


def model_of(inputs, outputs, body, opset=21, **weights):
    """`ms.` stands for ONNX Runtime's domain, and `outputs` maps names to ranks."""
    declared = ", ".join(f"float[{','.join('?' * rank)}] {name}" for name, rank in outputs.items())
    text = f"({inputs}) => ({declared}) {{ {body.replace('ms.', 'com.microsoft.')} }}"
    model = parse(text, opset, domains={"com.microsoft": 1})
    used = {name for node in all_nodes(model.graph) for name in node.input}
    for name, value in {**WEIGHTS, **weights}.items():
        if name in used:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def decomposed(model, **options):
    result, applied = optimized(model, decompose_contrib=True, **options)
    assert applied["decompose-contrib"] > 0
    assert [opset.domain for opset in result.opset_import] == [""]
    onnx.checker.check_model(result, full_check=True)
    return result


def assert_same_results(model, result, all_feeds, tolerance=1e-5):
    old, new = plain_onnxruntime(model), plain_onnxruntime(result)
    for feeds in all_feeds:
        assert_close(new.run(None, feeds), old.run(None, feeds), tolerance)


TOKENS, ROWS, IMAGES = "float[B,S,8] x", "float[B,8] x", "float[B,4,H,W] x"
QUANTIZE = "q = ms.QuantizeLinear(x, step, middle) "
DEQUANTIZE = " y = ms.DequantizeLinear(r, step, middle)"
NBITS = "y = ms.MatMulNBits <K = 40, N = 8, block_size = 16, bits = {}> (x, {})"
CASES = {
    "gelus": (TOKENS, 3, "a = ms.FastGelu(x, beta) b = ms.BiasGelu(a, beta) y = ms.QuickGelu(b)"),
    "skip": (TOKENS, 3, "s = ms.Gelu(x) y = ms.SkipLayerNormalization(x, s, gamma, beta)"),
    "simplified": (TOKENS, 3, "y = SimplifiedLayerNormalization(x, gamma)"),
    "matmul": (TOKENS, 3, "y = ms.FusedMatMul <transB = 1, alpha = 0.5> (x, x)"),
    "gemm": (ROWS, 2, 'y = ms.FusedGemm <activation = "Relu", transB = 1> (x, w, beta)'),
    "conv": (
        IMAGES,
        4,
        'y = ms.FusedConv <activation = "Relu", pads = [1,1,1,1], strides = [2,1]> (x, kernel, beta)',
    ),
    "same_conv": (
        IMAGES,
        4,
        'y = ms.FusedConv <activation = "Tanh", auto_pad = "SAME_UPPER", strides = [2,2]> (x, kernel)',
    ),
    "attention": (
        TOKENS,
        3,
        "y = ms.Attention <num_heads = 2, unidirectional = 1> (x, qkv, qkv_bias)",
    ),
    "heads": (
        TOKENS + ", float[B,T,8] k",
        3,
        "y = ms.MultiHeadAttention <num_heads = 2> (x, k, k)",
    ),
    "distances": (ROWS, 2, 'y = ms.CDist <metric = "euclidean"> (x, w)'),
    "four_bits": ("float[B,S,40] x", 3, NBITS.format(4, "nibbles, scales, zeros")),
    "two_bits": ("float[B,40] x", 2, NBITS.format(2, "crumbs, scales")),
    "dynamic": (TOKENS, 3, "y = ms.DynamicQuantizeMatMul(x, bytes, steps)"),
    "qgemm": (
        ROWS,
        2,
        QUANTIZE + "y = ms.QGemm <transB = 1> (q, step, middle, bytes, step, nought)",
    ),
    "qadd": (
        TOKENS,
        3,
        QUANTIZE + "r = ms.QLinearAdd(q, step, middle, q, step, middle, step, middle)" + DEQUANTIZE,
    ),
    "qpool": (
        IMAGES,
        4,
        QUANTIZE + "r = ms.QLinearAveragePool <kernel_shape = [3,3], pads = [1,1,1,1], "
        "count_include_pad = 1, strides = [2,2]> (q, step, middle, step, middle)" + DEQUANTIZE,
    ),
    "lstm": (
        TOKENS,
        4,
        "y = ms.DynamicQuantizeLSTM <hidden_size = 4> "
        "(x, gates, recurrences, , , , , , gate_step, gate_zero, gate_step, gate_zero)",
    ),
}


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("name", CASES)
def test_results_stay_for_all_shapes(name, opset):
    inputs, rank, body = CASES[name]
    model = model_of(inputs, {"y": rank}, body, opset)
    result = decomposed(model)
    rng = np.random.default_rng(0)
    feeds = [draw_inputs(model, rng, **extents) for extents in ({}, {"B": 1, "S": 1}, {"S": 9})]
    assert_same_results(model, result, feeds, 2e-5)
    if name not in ("lstm", "dynamic", "qpool"):  # Their kernels need some elements.
        empty = draw_inputs(model, rng, B=0)
        want = clusterjit.InferenceSession(model, auto_jit="off").run(None, empty)
        assert_close(plain_onnxruntime(result).run(None, empty), want)


def test_an_encoder_with_a_mask():
    model = model_of(
        "int32[B,S] ids, int32[B,S] mask",
        {"y": 3},
        """e, ends = ms.EmbedLayerNormalization(ids, , words, places, , gamma, beta, mask)
        a = ms.Attention <num_heads = 2> (e, qkv, qkv_bias, ends)
        n = ms.SkipLayerNormalization(a, e, gamma, beta)
        y = ms.Attention <num_heads = 2> (n, qkv, qkv_bias, mask)""",
        12,
    )
    feeds = [
        {"ids": np.int32([[1, 2, 9], [4, 0, 0]]), "mask": np.int32([[1, 1, 1], [1, 0, 0]])},
        {"ids": np.int32([[7]]), "mask": np.int32([[1]])},
    ]
    assert_same_results(model, decomposed(model), feeds)
    assert_same_results(model, decomposed(model, opset=21), feeds)


def test_a_decoder_serves_prompts_and_steps():
    model = model_of(
        "float[B,S,16] x, float[B,S,8] k, float[B,1,P,8] past, int32[B] last, int32 total",
        {"y": 3, "keys": 4, "values": 4},
        """y, keys, values = ms.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
            (x, k, k, past, past, last, total)""",
    )
    feeds = [
        {
            "x": random(batch, new, 16),
            "k": random(batch, new, 8),
            "past": random(batch, 1, old, 8),
            "last": np.full(batch, old + new - 1, np.int32),
            "total": np.array(old + new, np.int32),
        }
        for batch, old, new in ((2, 0, 3), (2, 3, 1), (1, 2, 4))
    ]
    assert_same_results(model, decomposed(model), feeds)


def test_packed_weights_stay_packed():
    body = "y = ms.MatMulNBits <K = 256, N = 128, block_size = 32, bits = 4> (x, big, factors)"
    model = model_of(
        "float[B,256] x", {"y": 2}, body, big=integers(128, 8, 16), factors=random(1024)
    )
    result = decomposed(model)
    assert result.ByteSize() < 1.2 * model.ByteSize()
    assert_same_results(model, result, [{"x": random(3, 256)}])


def test_a_table_of_four_bit_integers():
    body = "y = ms.GatherBlockQuantized <block_size = 16> (table, ids, factors)"
    model = model_of("int64[B,S] ids", {"y": 3}, body, factors=random(200, 2))
    table = helper.make_tensor(
        "table", TensorProto.INT4, [200, 32], bytes(integers(3200)), raw=True
    )
    model.graph.initializer.append(table)
    result = decomposed(model)
    assert max(len(tensor.raw_data) for tensor in result.graph.initializer) == 3200
    assert_same_results(model, result, [{"ids": np.array([[0, 199, -2]])}])


def test_products_of_bytes_keep_an_integer_kernel():
    inputs, rank, body = CASES["dynamic"]
    assert "MatMulInteger" in op_types(decomposed(model_of(inputs, {"y": rank}, body)))


def test_nodes_in_bodies():
    body = """y = If(flag) <then_branch = a () => (float[B,8] r) { r = ms.BiasGelu(x, beta) },
                            else_branch = b () => (float[B,8] r) { r = ms.QuickGelu(x) }>"""
    model = model_of(ROWS + ", bool flag", {"y": 2}, body)
    feeds = [{"x": random(3, 8), "flag": np.array(flag)} for flag in (True, False)]
    assert_same_results(model, decomposed(model), feeds)


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "reason"),
    [
        (
            TOKENS + ", float[C,S,8] s",
            "y = ms.SkipLayerNormalization(x, s, gamma)",
            21,
            "(SkipLayerNormalization) could not be rewritten as standard ONNX: what it does depends",
        ),
        (TOKENS, "s = Squeeze(x) y = ms.Gelu(s)", 21, "the rank or type of its input 0"),
        (TOKENS, "s = ms.Gelu(x) y = ms.Gelu(s)", 10, "and 1 more like it"),
        (TOKENS, "y = ms.Mystery(x)", 21, "does not build it from primitives"),
    ],
)
def test_says_why_a_node_stays(caplog, inputs, body, opset, reason):
    model = model_of(inputs, {"y": 3}, body, opset)
    result, report = clusterjit.optimize(model, decompose_contrib=True)
    assert op_types(result) == op_types(model) and result.opset_import == model.opset_import
    assert reason in caplog.text
    assert {row["key"]: row["value"] for row in report["extra"]}["nodes_not_decomposed"] > 0


@pytest.mark.parametrize("opset", [None, 11, 23])
def test_without_the_pattern_the_ops_pass_through(opset):
    body = """s = ms.DequantizeLinear(bytes, step, nought) m = ms.FusedMatMul(x, s)
        y = SimplifiedLayerNormalization(m, gamma)"""
    model = model_of(TOKENS, {"y": 3}, body, 14)
    result, _ = optimized(model, opset=opset)
    assert op_types(result) == op_types(model)
    assert_same_results(model, result, [{"x": random(2, 3, 8)}])


@pytest.mark.parametrize(
    ("body", "opset", "target", "stays"),
    [
        ("y = Affine <alpha = 2.0, beta = 1.0> (x)", 9, 13, False),
        ("y = MeanVarianceNormalization(x)", 8, 13, False),
        ("y = LayerNormalization <axis = -1> (x, six)", 11, 17, True),
    ],
)
def test_converting_ops_that_only_onnxruntime_admits(body, opset, target, stays):
    model = model_of("float[B,4,5,6] x", {"y": 4}, body, opset, six=random(6))
    result, _ = optimized(model, opset=target)
    onnx.checker.check_model(result, full_check=True)
    assert (op_types(result) == op_types(model)) == stays
    assert_same_results(model, result, [{"x": random(2, 4, 5, 6)}])


def test_the_flag(tmp_path):
    onnx.save(model_of(TOKENS, {"y": 3}, "y = ms.Gelu(x)"), tmp_path / "in.onnx")
    flags = "--decompose-contrib", "--no-workbook", "--json"
    process = run_command(
        "clusterjit", "optimize", "in.onnx", "-o", "out.onnx", *flags, cwd=tmp_path
    )
    assert "decompose-contrib" in [row["pattern"] for row in json.loads(process.stdout)["patterns"]]
    assert [
        (node.domain, node.op_type) for node in onnx.load(tmp_path / "out.onnx").graph.node
    ] == [("", "Gelu")]
