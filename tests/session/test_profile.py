"""The profile of kernel calls, and names for perf."""

import itertools
import os
import threading
from pathlib import Path

import pytest

import clusterjit
from helpers import parse, random

MODEL = parse(
    """(float[N,40] x) => (int64[2,?] y) {
        [product] m = MatMul(x, w) [floor] f = Floor(m) [find] y = NonZero(f)
    }""",
    weights={"w": random(40, 30)},
)


def test_nothing_is_recorded_by_default():
    session = clusterjit.InferenceSession(MODEL)
    session.warmup()
    assert not session.stats().kernel_calls


@pytest.mark.parametrize("cached", [False, True])
def test_each_call_has_its_run_nodes_time_and_work(cached):
    if cached:
        clusterjit.InferenceSession(MODEL, exclude_ops="Floor", compile_mode="dynamic").warmup()
    session = clusterjit.InferenceSession(MODEL, exclude_ops="Floor", profile=True)
    for rows in (10, 50):
        session.warmup(dims={"N": rows})
    calls = session.stats().kernel_calls
    assert [(call.run, [node.name for node in call.nodes]) for call in calls] == [
        (run, [name]) for run in (1, 2) for name in ("product", "floor", "find")
    ]
    assert [call.kernel for call in calls[1:3]] == ["evaluator", "host"]
    for call, rows in ((calls[0], 10), (calls[3], 50)):
        assert call.cluster and call.flops == pytest.approx(2 * rows * 40 * 30, rel=0.1)
        assert call.bytes >= 4 * (rows * 40 + 40 * 30 + rows * 30)
    for call, following in itertools.pairwise(calls):
        assert 0 < call.start_ns < call.start_ns + call.duration_ns <= following.start_ns
        assert call.thread_id == threading.get_native_id()


def test_a_kernel_does_not_list_a_node_that_only_shares_its_constant():
    model = parse(
        """(float[8,40] x, float[1,40] mask) => (float[8,40] y, float[40,8] z) {
            [one] y = Add(x, mask) [product] m = MatMul(y, w) [two] b = Add(m, mask)
            [other] c = MatMul(b, w) [flip] z = Transpose(c)
        }""",
        weights={"w": random(40, 40)},
    )
    session = clusterjit.InferenceSession(model, profile=True, disable="kernel_fusion")
    session.warmup()
    kernels = [{node.name for node in call.nodes} for call in session.stats().kernel_calls]
    assert {"product", "two"} in kernels


def test_only_the_latest_calls_are_kept():
    model = parse("(float[3] x) => (float[3] y) { y = Neg(x) }")
    session = clusterjit.InferenceSession(model, profile=True)
    feeds = {"x": random(3)}
    for _ in range(100_005):
        session.run(None, feeds)
    stats = session.stats()
    assert (len(stats.kernel_calls), stats.dropped_kernel_calls) == (100_000, 5)
    assert stats.kernel_calls[0].run == 6


def test_the_perf_map_names_executable_memory():
    path = Path(f"/tmp/perf-{os.getpid()}.map")
    path.unlink(missing_ok=True)
    clusterjit.InferenceSession(MODEL).warmup()
    assert not path.exists()
    session = clusterjit.InferenceSession(MODEL, perf_map=True, profile=True)
    session.warmup()
    functions = [line.split() for line in path.read_text().splitlines()]
    path.unlink()
    kernel = session.stats().kernel_calls[0].kernel
    assert {kernel, f"{kernel}.tasks"} <= {name for _, _, name in functions}
    mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    code = [[int(end, 16) for end in m[0].split("-")] for m in mappings if "x" in m[1]]
    for start, size, _ in functions:
        assert any(a <= int(start, 16) < int(start, 16) + int(size, 16) <= b for a, b in code)
