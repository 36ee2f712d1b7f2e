"""Which executables a cluster gets as its shapes change, and who waits for them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import Events, assert_close, parse, random, run_python

Compilation = clusterjit.XlaJitCompilationActivity
HOT_RUNS = 50


class Dense:
    """A session on a model with one cluster and a dynamic number of rows."""

    def __init__(self, width=24, **options):
        self.weight = random(width, width)
        graph = f"(float[N,{width}] x) => (float[N,{width}] y) {{ m = MatMul(x, w) y = Relu(m) }}"
        self.model = parse(graph, weights={"w": self.weight})
        self.events = Events()
        self.session = clusterjit.InferenceSession(self.model, listeners=[self.events], **options)

    def run(self, *row_counts):
        for rows in row_counts:
            x = random(rows, len(self.weight))
            assert_close(self.session.run(None, {"x": x}), [np.maximum(x @ self.weight, 0)])
        return self

    @property
    def stats(self):
        (cluster,) = self.session.stats().clusters
        return cluster

    @property
    def signatures(self):
        return [event.signature for event in self.events.compilations]


def test_strict_compiles_each_shape_once_and_says_why():
    dense = Dense(compile_mode="strict").run(2, 5, 2, 5)
    first, second = dense.events.compilations
    assert (first.reason, first.signature) == (Compilation.FIRST_RUN, "x: float32[2,24]")
    assert second.reason == Compilation.SIGNATURE_CHANGED
    assert second.reason_detail == "input 'x' dimension 0 changed from 2 to 5"
    assert second.disk_miss_reason == "the cache has this cluster only for other signatures"
    assert second.compile_count == 2
    assert second.cumulative_compile_time_us == first.compile_time_us + second.compile_time_us
    assert dense.stats.specialized_runs == 4


def test_dynamic_compiles_once_for_all_shapes():
    dense = Dense(compile_mode="dynamic").run(7, 1, 0, 33, *[2] * 2 * HOT_RUNS)
    assert dense.signatures == ["x: float32[?,24]"]
    assert dense.stats.symbolic_runs == dense.stats.runs


def test_auto_specialises_first_and_a_second_start_compiles_nothing():
    dense = Dense().run(2, 5, 9, 1, 0, 2)
    assert dense.signatures == ["x: float32[2,24]", "x: float32[?,24]"]
    assert (dense.stats.specialized_runs, dense.stats.symbolic_runs) == (2, 4)
    again = Dense().run(11, 3)
    assert (again.stats.compiles, again.stats.disk_hits) == (0, 1)


def test_hot_shapes_are_specialised_in_the_background_up_to_the_cap():
    dense = Dense(max_hot_shapes=1).run(40, *[48] * HOT_RUNS, *[56] * HOT_RUNS)
    dense.session.warmup(dims={"N": 40})
    hot = dense.events.compilations[-1]
    assert (hot.reason, hot.in_background) == (Compilation.HOT_SHAPE, True)
    assert dense.signatures[2:] == ["x: float32[48,24]"]
    before = dense.stats.specialized_runs
    assert dense.run(48, 56).stats.specialized_runs == before + 1
    assert dense.stats.waited_compiles == 2

    never = Dense(max_hot_shapes=0, cache_dir="").run(2, *[5] * HOT_RUNS)
    never.session.warmup(dims={"N": 2})
    assert never.stats.compiles == 2


def test_executables_share_packed_weights():
    dense = Dense(width=128).run(64)
    packed = dense.stats.prepared_bytes
    assert packed >= dense.weight.nbytes
    assert dense.run(70).stats.executables == 2
    assert dense.stats.prepared_bytes == packed


def test_a_failed_guard_selects_another_variant_in_memory_and_on_disk():
    model = parse("(float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }")

    def run(*sizes):
        events = Events()
        session = clusterjit.InferenceSession(model, listeners=[events], compile_mode="dynamic")
        for n, m in sizes:
            a, b = random(n), random(m, seed=1)
            assert_close(session.run(None, {"a": a, "b": b}), [a + b])
        with pytest.raises(clusterjit.InputError, match="Add"):
            session.run(None, {"a": random(2), "b": random(3)})
        return events.compilations

    _, second = run((4, 4), (4, 1), (9, 9), (7, 1))
    assert second.reason == Compilation.GUARD_FAILED
    assert second.reason_detail == "input 'b' dimension 0 changed from 4 to 1"
    assert [event.used_persistent_cache for event in run((5, 1), (6, 6))] == [True, True]


def test_integer_inputs_that_set_sizes_become_symbols():
    graph = (
        "(float[20] x, int64[1] s, int64[1] e) => (float[?] y) { t = Slice(x, s, e) y = Neg(t) }"
    )
    events = Events()
    session = clusterjit.InferenceSession(parse(graph), listeners=[events])
    x = random(20)
    for end in range(3, 12):
        feeds = {"x": x, "s": np.array([2]), "e": np.array([end])}
        assert_close(session.run(None, feeds), [-x[2:end]])
    _, symbolic = events.compilations
    assert symbolic.reason_detail == "input 'e' value changed from {3} to {4}"


def test_the_memory_cache_is_bounded():
    dense = Dense(compile_mode="strict", max_executables=2).run(2, 3, 2, 4, 2, 3)
    assert [event.reason for event in dense.events.compilations][3:] == [Compilation.EVICTED]
    assert (dense.stats.executables, dense.stats.disk_hits) == (2, 1)


def test_cache_only_loads_or_fails_with_the_reason():
    Dense(compile_mode="strict").run(2)
    dense = Dense(compile_mode="cache_only").run(2)
    with pytest.raises(clusterjit.RunError, match=r"float32\[3,24\].*only for other signatures"):
        dense.run(3)
    Dense(compile_mode="dynamic").run(8)
    assert dense.run(3).stats.compiles == 0


@pytest.mark.parametrize("width", [24, 300])
def test_async_answers_while_the_compiler_is_held_up(width):
    release = threading.Event()
    dense = Dense(width, compile_mode="async", on_compile=lambda _: release.wait(60)).run(2, 3)
    assert (dense.stats.evaluator_runs, dense.stats.compiles) == (2, 0)
    release.set()
    dense.session.warmup(dims={"N": 2})
    before = dense.stats.specialized_runs
    assert dense.run(2).stats.specialized_runs == before + 1
    assert dense.stats.waited_compiles == 0
    assert not dense.events.remarks


def test_async_switches_to_compiled_code_within_a_run():
    layers = "".join(f"x{i + 1} = MatMul(x{i}, w) " for i in range(200))
    graph = f"(float[512,512] x0) => (float[512,512] x200) {{ {layers} }}"
    model = parse(graph, weights={"w": np.eye(512, dtype=np.float32)})
    session = clusterjit.InferenceSession(model, compile_mode="async")
    x = random(512, 512)
    assert_close(session.run(None, {"x0": x}), [x])
    (cluster,) = session.stats().clusters
    assert (cluster.specialized_runs, cluster.waited_compiles) == (1, 0)


@pytest.mark.parametrize("ending", ["session.close()", "del session", "", "raise SystemExit"])
def test_closing_or_exiting_during_a_compile_is_clean(ending, tmp_path):
    onnx.save(Dense().model, tmp_path / "m.onnx")
    source = f"""
import threading, clusterjit
started = threading.Event()
session = clusterjit.InferenceSession(
    "m.onnx", compile_mode="async", listeners=[str], on_compile=lambda _: started.set())
session.run(None, session.complete_inputs())
assert started.wait(60)
{ending}
"""
    assert run_python(source, cwd=tmp_path).stderr == ""


@pytest.mark.parametrize("mode", ["strict", "auto", "dynamic"])
def test_concurrent_callers_share_one_compile(mode):
    dense = Dense(compile_mode=mode, cache_dir="")
    barrier = threading.Barrier(6)

    def call(_):
        barrier.wait()
        dense.run(*[5] * 5)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(call, range(6)))
    assert (dense.stats.compiles, dense.stats.runs) == (1, 30)


@pytest.mark.parametrize("mode", ["strict", "auto", "async"])
def test_concurrent_callers_survive_evictions(mode):
    dense = Dense(96, compile_mode=mode, max_executables=1, threads=3)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: dense.run(*[30 + i % 3] * 20), range(12)))
    assert dense.stats.runs == 240
