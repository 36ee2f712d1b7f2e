"""Running compiled clusters: threads, memory, defaults and errors."""

import itertools

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import Events, assert_close, assert_ran_compiled, parse, random, run_python

MIXED = parse(
    """(float[N,96] x) => (float[N,200] y, float s) {
        m = MatMul(x, w) y = Softmax(m) s = ReduceSum<keepdims=0>(m)
    }""",
    weights={"w": random(96, 200)},
)


@pytest.mark.parametrize("mode", ["strict", "dynamic"])
def test_any_thread_count_gives_the_same_bits(mode):
    results = set()
    for threads in (1, 2, 3, 7):
        session = clusterjit.InferenceSession(MIXED, threads=threads, compile_mode=mode)
        for _ in range(3):
            results.add(tuple(y.tobytes() for y in session.run(None, {"x": random(517, 96)})))
        assert_ran_compiled(session)
    assert len(results) == 1


@pytest.mark.parametrize("auto_jit", ["on", "off"])
def test_outputs_share_memory_with_nothing_and_outlive_the_session(auto_jit):
    graph = """(float[N] x) => (float[N] a, float[N] b, float[N] c, float[1,N] d, float[40] e)
        <int64[1] zero = {0}>
        { a = Identity(x) b = Neg(x) c = Identity(b) d = Unsqueeze(b, zero) e = Identity(w) }"""
    w, x = random(40), random(50_000)
    want = [x, -x, -x, -x[None], w]
    with clusterjit.InferenceSession(parse(graph, weights={"w": w}), auto_jit=auto_jit) as session:
        kept = session.run(None, {"x": x})
        for spoiled in session.run(None, {"x": x}):
            spoiled.fill(7)
        assert_close(session.run(None, {"x": x}), want)
    assert_close(kept, want)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([x, *kept], 2))


def test_a_default_is_a_weight_until_a_run_overrides_it():
    x, w = random(5, 30), random(30, 20)
    graph = "(float[5,30] x, float[30,20] w) => (float[5,20] y) { y = MatMul(x, w) }"
    events = Events()
    session = clusterjit.InferenceSession(parse(graph, weights={"w": w}), listeners=[events])
    for fed in (None, w + 1, None, w + 2):
        feeds = {"x": x} if fed is None else {"x": x, "w": fed}
        assert_close(session.run(None, feeds), [x @ (w if fed is None else fed)])
    first, second = events.compilations
    assert first.signature == "x: float32[5,30]"
    assert second.reason_detail == "input 'w' changed from its default to a fed value"


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 3}, {"auto_jit": "off"}])
def test_an_index_out_of_range_names_its_node_and_spoils_nothing(options):
    graph = "(float[9,64] x, int64[N] i) => (float[N,64] y) { [look] g = Gather(x, i) y = Exp(g) }"
    session = clusterjit.InferenceSession(parse(graph), **options)
    x, good = random(9, 64), np.arange(2000) % 9
    with pytest.raises(clusterjit.InputError, match=r"node 'look' \(Gather\).*index"):
        session.run(None, {"x": x, "i": np.append(good[1:], 9)})
    assert_close(session.run(None, {"x": x, "i": good}), [np.exp(x[good])])


@pytest.mark.parametrize("mode", ["strict", "dynamic"])
def test_an_impossible_size_is_an_error(mode):
    graph = "(float x, int64[2] s) => (float[?,?] y) { y = Expand(x, s) }"
    session = clusterjit.InferenceSession(parse(graph), compile_mode=mode)
    x = np.array(1, np.float32)
    assert session.run(None, {"x": x, "s": np.array([2, 3])})[0].shape == (2, 3)
    for shape in ([2**40, 2**40], [2**25, 2**25], [-2, 3]):
        with pytest.raises(clusterjit.Error):
            session.run(None, {"x": x, "s": np.array(shape)})


@pytest.mark.parametrize("use", [clusterjit.InferenceSession, clusterjit.explain])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"disable": ["magic"]}, "option 'disable': unknown optimization 'magic'"),
        ({"min_cluster_size": 3, "max_cluster_size": 2}, "option 'min_cluster_size' is above"),
        ({"exclude_ops": ["Matmul"]}, "option 'exclude_ops': unknown op 'Matmul'"),
        ({"dump_dir": "/dev/null/dump"}, "option 'dump_dir'"),
    ],
)
def test_options_that_are_checked_on_use_are_option_errors(options, message, use):
    with pytest.raises(clusterjit.OptionError, match=message):
        use(MIXED, **options)


def test_memory_stays_flat_over_changing_shapes(tmp_path, no_quarantine):
    graph = """(float[B,N,32] x) => (float[B,N,32] y, int64[3,?] z) {
        m = MatMul(x, w) s = Softmax(m) f = Floor(s) y = Add(s, f) z = NonZero(f)
    }"""
    onnx.save(parse(graph, weights={"w": random(32, 32) / 10}), tmp_path / "m.onnx")
    source = """
import clusterjit, numpy as np
session = clusterjit.InferenceSession("m.onnx", exclude_ops=["Floor"], threads=1)
random = np.random.default_rng(0)
def resident_after(runs):
    for _ in range(runs):
        size = random.integers(1, 5), random.integers(1, 160), 32
        session.run(None, {"x": np.ones(size, np.float32)})
    session.warmup()
    return int(open("/proc/self/statm").read().split()[1]) * 4096
before = resident_after(1500)
print(resident_after(10_000) - before)
assert all(cluster.waited_compiles <= 3 for cluster in session.stats().clusters)
"""
    assert int(run_python(source, cwd=tmp_path).stdout) < 2 << 20


def test_a_session_works_in_the_child_of_a_fork(tmp_path):
    onnx.save(MIXED, tmp_path / "m.onnx")
    source = """
import os, signal, clusterjit
session = clusterjit.InferenceSession("m.onnx", threads=2)
feeds = session.complete_inputs(dims={"N": 400})
want = session.run(None, feeds)[0]
if os.fork() == 0:
    signal.alarm(100)
    assert (session.run(None, feeds)[0] == want).all()
    session.warmup(dims={"N": 5})
else:
    assert os.wait()[1] == 0
"""
    run_python(source, cwd=tmp_path)
