"""Products that decode their weights as they read them."""

import ml_dtypes
import numpy as np
import pytest

import clusterjit
from helpers import HOST_CPU_LEVELS, assert_close, parse, random

DEPTH, COLUMNS = 640, 77
RNG = np.random.default_rng(0)


def integers(low, high, *shape, dtype=np.uint8):
    return RNG.integers(low, high, shape).astype(dtype)


def in_blocks(bits, block, has_zero_points):
    blocks = DEPTH // block
    weights = {"b": integers(0, 256, COLUMNS, blocks, block * bits // 8)}
    weights["s"] = random(COLUMNS, blocks) / 2**bits
    if has_zero_points:
        weights["z"] = integers(0, 256, COLUMNS, -(-blocks * bits // 8))
    attributes = f"K = {DEPTH}, N = {COLUMNS}, bits = {bits}, block_size = {block}"
    return f"y = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(weights)})", weights


# Each form's nodes and weights, and the most that it may take of the weight's size in float32.
FORMS = {
    "2 bits": (*in_blocks(2, 64, False), 0.12),
    "4 bits": (*in_blocks(4, 32, False), 0.2),
    "4 bits with zero points": (*in_blocks(4, 128, True), 0.2),
    "8 bits with zero points": (*in_blocks(8, 16, True), 0.5),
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


@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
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
