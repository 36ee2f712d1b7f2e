"""Products that decode their weights as they read them."""

import ml_dtypes
import numpy as np
import pytest

import clusterjit
from helpers import INTEGER_CPUS, assert_close, parse, random

DEPTH, COLUMNS = 640, 77
RNG = np.random.default_rng(0)


def integers(low, high, *shape, dtype=np.uint8):
    return RNG.integers(low, high, shape).astype(dtype)


def in_blocks(bits, block, has_zero_points, level=0):
    blocks = DEPTH // block
    weights = {"b": integers(0, 256, COLUMNS, blocks, block * bits // 8)}
    weights["s"] = random(COLUMNS, blocks) / 2**bits
    if has_zero_points:
        weights["z"] = integers(0, 256, COLUMNS, -(-blocks * bits // 8))
    attributes = f"K = {DEPTH}, N = {COLUMNS}, bits = {bits}, block_size = {block}"
    attributes += f", accuracy_level = {level}"
    return f"y = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(weights)})", weights


# Each form's nodes and weights, and the most that it may take of the weight's size in float32.
FORMS = {
    "2 bits": (*in_blocks(2, 64, False), 0.12),
    "4 bits": (*in_blocks(4, 32, False), 0.2),
    "4 bits with zero points": (*in_blocks(4, 128, True), 0.2),
    "8 bits with zero points": (*in_blocks(8, 16, True), 0.5),
    "2 bits at level 4": (*in_blocks(2, 64, True, 4), 0.22),
    "4 bits at level 4": (*in_blocks(4, 32, False, 4), 0.2),
    "small blocks at level 4": (*in_blocks(4, 16, True, 4), 0.35),
    "large blocks at level 4": (*in_blocks(4, 128, True, 4), 0.2),
    "8 bits at level 4": (*in_blocks(8, 32, True, 4), 0.4),
    "float16": (
        "w = Cast<to = 1>(h)  y = MatMul(x, w)",
        {"h": random(DEPTH, COLUMNS).astype(np.float16)},
        0.65,
    ),
    "int8 by column": (
        "w = DequantizeLinear<axis = 0>(q, s)  y = Gemm<transB = 1>(x, w)",
        {"q": integers(-128, 128, COLUMNS, DEPTH, dtype=np.int8), "s": random(COLUMNS) / 100},
        0.35,
    ),
    "int4 in blocks": (
        "w = DequantizeLinear<axis = 0, block_size = 32>(q, s)  y = MatMul(x, w)",
        {"q": integers(-8, 8, DEPTH, COLUMNS, dtype=ml_dtypes.int4), "s": random(20, COLUMNS)},
        0.4,
    ),
}


@pytest.mark.parametrize("cpu", INTEGER_CPUS)
@pytest.mark.parametrize("mode", ["strict", "dynamic"])
@pytest.mark.parametrize("form", FORMS)
def test_the_weight_stays_packed(form, mode, cpu):
    nodes, weights, share = FORMS[form]
    graph = f"(float[N,{DEPTH}] x) => (y) {{ {nodes} }}"
    model = parse(graph, 21, weights=weights, domains={"com.microsoft": 1})
    session = clusterjit.InferenceSession(model, compile_mode=mode, cpu=cpu, guard_pages="after")
    evaluator = clusterjit.InferenceSession(model, auto_jit="off")
    for rows in (1, 7) if mode == "strict" else (5, 1, 2, 0, 133, 257):
        feeds = {"x": random(rows, DEPTH)}
        assert_close(session.run(None, feeds), evaluator.run(None, feeds))
    (cluster,) = session.stats().clusters
    assert cluster.evaluator_runs == 0
    assert 0 < cluster.prepared_bytes <= share * 4 * DEPTH * COLUMNS


@pytest.mark.parametrize("mode", ["strict", "dynamic"])
def test_a_weight_that_layers_share_is_packed_once(mode):
    layers = "a = MatMul(x, w)  b = Tanh(a)  c = MatMul(b, w)  d = Tanh(c)  y = MatMul(d, w)"
    w, x = random(500, 500) / 20, random(9, 500)
    session = clusterjit.InferenceSession(
        parse(f"(float[N,500] x) => (y) {{ {layers} }}", weights={"w": w}), compile_mode=mode
    )
    assert_close(session.run(None, {"x": x}), [np.tanh(np.tanh(x @ w) @ w) @ w])
    assert w.nbytes <= session.stats().clusters[0].prepared_bytes < 1.1 * w.nbytes


@pytest.mark.parametrize("cpu", INTEGER_CPUS)
@pytest.mark.parametrize("block", [16, 32, 256])
def test_the_largest_products_of_nibbles_do_not_saturate(block, cpu):
    weights = {
        "b": np.full((32, 256 // block, block // 2), 0xFF, np.uint8),
        "s": np.ones((32, 256 // block), np.float32),
    }
    node = f"MatMulNBits<K = 256, N = 32, bits = 4, block_size = {block}, accuracy_level = 4>"
    graph = f"(float[2,256] x) => (y) {{ y = com.microsoft.{node}(x, b, s) }}"
    model = parse(graph, 21, weights=weights, domains={"com.microsoft": 1})
    x = np.repeat(np.float32([[127], [-127]]), 256, 1)
    (y,) = clusterjit.InferenceSession(model, compile_mode="strict", cpu=cpu).run(None, {"x": x})
    np.testing.assert_array_equal(y, x[:, :32] * 7 * 256)
