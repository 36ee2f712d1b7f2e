import numpy as np
import pytest

import clusterjit
from helpers import parse, random

MIB = 2**20
OUTER = (
    "(float[N] x) => (float[N,N] y) <int64[1] last = {1}> { c = Unsqueeze(x, last) y = Mul(c, x) }"
)
MODES = [{"compile_mode": "strict"}, {"compile_mode": "dynamic"}, {"auto_jit": "off"}]


@pytest.mark.parametrize("options", MODES, ids=str)
def test_a_run_past_the_limit_is_refused_and_the_next_one_works(options):
    session = clusterjit.InferenceSession(parse(OUTER), memory_limit="8M", **options)
    with pytest.raises(clusterjit.OutOfMemoryError, match=f"memory_limit is {8 * MIB} bytes"):
        session.run(None, {"x": random(2000)})
    x = random(500)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], np.outer(x, x))


@pytest.mark.parametrize("options", MODES, ids=str)
def test_outputs_that_the_caller_keeps_do_not_count(options):
    session = clusterjit.InferenceSession(parse(OUTER), memory_limit="8M", **options)
    kept = [session.run(None, {"x": random(500)})[0] for _ in range(20)]
    assert sum(y.nbytes for y in kept) > 16 * MIB
    kept.clear()  # Nor does freeing them make room that was never taken.
    with pytest.raises(clusterjit.OutOfMemoryError):
        session.run(None, {"x": random(2000)})


@pytest.mark.parametrize("guard_pages", ["off", "after"])
def test_intermediates_count(guard_pages):
    graph = "(float[N,8] x) => (float[N,8] y) { t = Transpose(x) s = MatMul(x, t) c = CumSum(s, zero) y = MatMul(c, x) }"
    model = parse(graph, weights={"zero": np.int64(0)})
    session = clusterjit.InferenceSession(model, memory_limit="8M", guard_pages=guard_pages)
    session.run(None, {"x": random(100, 8)})
    with pytest.raises(clusterjit.OutOfMemoryError, match="memory_limit"):
        session.run(None, {"x": random(4000, 8)})


@pytest.mark.parametrize("guard_pages", ["off", "after"])
def test_packed_weights_count(guard_pages):
    graph = "(float[64,1024] x) => (float[64,1024] y) { y = MatMul(x, w) }"
    model, feeds = parse(graph, weights={"w": random(1024, 1024)}), {"x": random(64, 1024)}
    clusterjit.InferenceSession(model, memory_limit="6M", guard_pages=guard_pages).run(None, feeds)
    with pytest.raises(clusterjit.OutOfMemoryError, match="memory_limit"):
        clusterjit.InferenceSession(model, memory_limit="3M", guard_pages=guard_pages).run(
            None, feeds
        )


def test_a_loop_that_gathers_without_end_is_stopped():
    model = parse("""(float[16] x, bool go) => (float[N,16] y) {
        y = Loop("", go) <body = b (int64 i, bool c) => (bool again, float[16] z) {
            again = Identity(c)  z = Neg(x)
        }>
    }""")
    session = clusterjit.InferenceSession(model, memory_limit="1M")
    with pytest.raises(clusterjit.OutOfMemoryError, match="memory_limit"):
        session.run(None, {"x": random(16), "go": np.array(True)})
