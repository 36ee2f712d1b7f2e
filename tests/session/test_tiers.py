"""General code first and specialised code later, and what a user hears meanwhile."""

import json
import logging
import threading
import time

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import Events, assert_close, onnxruntime_session, parse, random, run_python

Compilation = clusterjit.XlaJitCompilationActivity
LAYERS = 14
REPEATED_RUNS, HOT_RUNS = 3, 50


def network(shape="N,8,H,W", layers=LAYERS):
    """No two of its layers are alike."""
    weights = {f"w{i}": random(9 + i, 8 + i, 3, 3) / 8 for i in range(layers)}
    nodes = " ".join(
        f"c{i} = Conv<pads = [1,1,1,1]>(x{i}, w{i}) x{i + 1} = Relu(c{i})" for i in range(layers)
    )
    return parse(f"(float[{shape}] x0) => (x{layers}) {{ {nodes} }}", weights=weights)


class Network:
    def __init__(self, model=None, **options):
        self.model, self.events = model or network(), Events()
        self.session = clusterjit.InferenceSession(self.model, listeners=[self.events], **options)
        self.peer = onnxruntime_session(self.model)

    def run(self, *sizes):
        for size in sizes:
            feeds = self.feeds(size)
            assert_close(self.session.run(None, feeds), self.peer.run(None, feeds), 1e-4)
        return self

    @staticmethod
    def feeds(size):
        return {"x0": random(1 + size % 2, 8, size, size + 3)}

    def settle(self):
        deadline = time.monotonic() + 120
        while not self.hot and time.monotonic() < deadline:
            time.sleep(0.01)
        return self

    @property
    def hot(self):
        return [e for e in self.events.compilations if e.reason == Compilation.HOT_SHAPE]

    @property
    def stats(self):
        (cluster,) = self.session.stats().clusters
        return cluster


def test_one_compile_serves_every_shape_and_the_next_process():
    first = Network().run(6)
    (event,) = first.events.compilations
    assert (event.general, event.symbolic, event.in_background) == (True, True, False)
    assert first.run(1, 9, 20, 2).stats.compiles == 1
    again = Network().run(13)
    assert (again.stats.compiles, again.stats.disk_hits) == (0, 1)


def test_more_layers_need_hardly_more_code():
    small, large = (
        Network(network(layers=n), general_code="always").run(5).events.compilations[0]
        for n in (60, 180)  # The first already has a layer as wide as any CPU's widest panel.
    )
    assert large.kernel_count > 2.5 * small.kernel_count
    assert large.code_bytes < 1.3 * small.code_bytes


@pytest.mark.parametrize(
    ("layers", "options"),
    [(2, {}), (LAYERS, {"general_code": "never"}), (LAYERS, {"compile_mode": "strict"})],
)
def test_who_is_specialised_first(layers, options):
    (event,) = Network(network(layers=layers), **options).run(6).events.compilations
    assert not event.symbolic and not event.general


def test_a_shape_that_repeats_is_specialised_without_a_wait():
    net = Network().run(*[6] * REPEATED_RUNS).settle()
    assert [event.in_background for event in net.hot] == [True]
    assert (net.run(6).stats.specialized_runs, net.stats.waited_compiles) == (1, 1)
    again = Network().run(6)
    assert (again.stats.specialized_runs, again.stats.compiles) == (1, 0)


def test_shapes_that_only_repeat_leave_room_for_hot_ones():
    net = Network(network(layers=2), general_code="always", max_hot_shapes=2)
    net.run(*[4] * REPEATED_RUNS, *[5] * REPEATED_RUNS, *[6] * HOT_RUNS).session.warmup()
    assert sorted(e.signature for e in net.hot) == ["x0: float32[1,8,4,7]", "x0: float32[1,8,6,9]"]


def test_dynamic_never_specialises():
    net = Network(compile_mode="dynamic").run(*[6] * (HOT_RUNS + 1))
    net.session.warmup(net.feeds(6))
    assert [event.general for event in net.events.compilations] == [True]


@pytest.mark.parametrize("earlier", [[], [5], [6], [6] * REPEATED_RUNS])
@pytest.mark.parametrize("mode", ["auto", "async"])
def test_warmup_returns_with_specialised_code(earlier, mode):
    net = Network(network(layers=2), general_code="always", compile_mode=mode)
    if earlier:
        net.session.warmup()
    net.run(*earlier).session.warmup(net.feeds(6))
    before = net.stats.specialized_runs
    assert net.run(6).stats.specialized_runs == before + 1


def test_fixed_shapes_start_on_general_code_which_serves_cache_only():
    model = network("1,8,6,9")
    assert Network(model).run(6).events.compilations[0].general
    assert Network(model, compile_mode="cache_only").run(6).stats.symbolic_runs == 1
    clusterjit.precompile(model)
    assert Network(model, compile_mode="cache_only").run(6).stats.specialized_runs == 1


def test_a_process_keeps_the_part_that_it_finished(tmp_path, cache_dir):
    onnx.save(network("1,8,6,9", 30), tmp_path / "m.onnx")
    source = """if True:
        import os, sys, numpy, clusterjit
        def unfinished():
            return [e for e in clusterjit.cache.list_files().files if "unfinished" in e.signature]
        session = clusterjit.InferenceSession(sys.argv[1])
        for _ in range(3):
            session.run(None, {"x0": numpy.ones((1, 8, 6, 9), "f")})
        while not unfinished():
            pass
        os._exit(0)"""
    run_python(source, tmp_path / "m.onnx")
    signatures = [f.signature for f in clusterjit.cache.list_files().files if f.kind == "entry"]
    assert sorted(s.rpartition("; ")[2] for s in signatures) == ["unfinished", "variant 0"]
    assert clusterjit.cache.verify() == []

    net = Network(network("1,8,6,9", 30)).run(*[6] * REPEATED_RUNS).settle()
    assert net.run(6).stats.specialized_runs == 1
    assert not any("unfinished" in entry.signature for entry in clusterjit.cache.list_files().files)


def test_a_failed_index_check_names_its_node():
    model = parse(
        """(float[N,4] x, int64[K] i, int64[K] j) => (y) {
          [first] a = Gather(x, i)  [second] b = Gather(x, j)  y = Add(a, b) }"""
    )
    session = clusterjit.InferenceSession(model, general_code="always")
    good, bad = np.array([0, 2]), np.array([1, 3])
    for name, i, j in [("first", bad, good), ("second", good, bad)]:
        with pytest.raises(clusterjit.Error, match=f"'{name}'.*out of range"):
            session.run(None, {"x": random(3, 4), "i": i, "j": j})


@pytest.mark.parametrize("mode", ["strict", "dynamic"])
def test_a_long_chain_of_views(mode):
    links = " ".join(
        f"""a{i} = Reshape(x{i}, split{i % 3})  b{i} = Transpose<perm = [0,2,1,3]>(a{i})
        c{i} = Reshape(b{i}, join)  x{i + 1} = Slice(c{i}, one, end, one)"""
        for i in range(40)
    )
    weights = {f"split{i}": [0, 0, 2 + i, -1] for i in range(3)}
    weights |= {"join": [0, -1, 24], "one": [1], "end": [2**62]}
    model = parse(f"(float[B,S,24] x0) => (x40) {{ {links} }}", weights=weights)
    session = clusterjit.InferenceSession(model, compile_mode=mode)
    feeds = {"x0": random(2, 61, 24)}
    assert_close(session.run(None, feeds), onnxruntime_session(model).run(None, feeds), 0)
    (cluster,) = session.stats().clusters
    assert (cluster.failed_compiles, cluster.evaluator_runs) == (0, 0)


def test_an_extent_whose_formula_keeps_doubling_is_specialised():
    links = " ".join(
        f"x{i + 1} = MaxPool<kernel_shape = [2], strides = [2], pads = [1,1], ceil_mode = 1>(x{i})"
        for i in range(40)
    )
    model, feeds = parse(f"(float[1,2,S] x0) => (x40) {{ {links} }}"), {"x0": random(1, 2, 99)}
    session = clusterjit.InferenceSession(model, compile_mode="dynamic")
    assert_close(session.run(None, feeds), onnxruntime_session(model).run(None, feeds), 0)
    assert session.stats().clusters[0].evaluator_runs == 0


@pytest.mark.parametrize(
    ("options", "promise"), [({}, "will be cached"), ({"cache_dir": ""}, "off")]
)
def test_a_long_wait_is_announced_once(caplog, options, promise):
    def slowly(progress):
        time.sleep(0 if progress.finished else 1.05)

    model = parse("(float[N] x) => (y) { a = Exp(x)  b = Neg(a)  y = Tanh(b) }")
    session = clusterjit.InferenceSession(
        model, model_name="slow", max_cluster_size=2, on_compile=slowly, **options
    )
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            session.run(None, {"x": random(4)})
    (message,) = caplog.messages
    assert "'slow'" in message and "first run" in message and promise in message


class Starts(Events):
    def __init__(self):
        super().__init__()
        self.started = []

    def compile_started(self, event):
        self.started.append((event, len(self.compilations)))


def test_only_listeners_that_ask_hear_a_compile_begin(tmp_path):
    starts, plain, log = Starts(), [], tmp_path / "log.jsonl"
    for _ in ("compiled", "loaded"):
        clusterjit.InferenceSession(
            network(layers=1), listeners=[starts, plain.append], activity_log=log, model_name="m"
        ).run(None, Network.feeds(4))
    ((event, finished),) = starts.started
    assert (finished, event.context.model_name, event.reason) == (0, "m", Compilation.FIRST_RUN)
    assert event.signature == starts.compilations[0].signature
    kinds = ["XlaAutoClusteringActivity", "XlaJitCompilationActivity"] * 2
    assert [type(event).__name__ for event in plain] == kinds
    assert [next(iter(json.loads(line))) for line in log.read_text().splitlines()] == kinds


def test_running_a_cluster_as_its_compile_begins_is_an_error():
    failed = threading.Event()

    class Impatient(Events):
        def compile_started(self, event):
            with pytest.raises(clusterjit.Error, match="from its own compile"):
                session.run(None, Network.feeds(4))
            failed.set()

    session = clusterjit.InferenceSession(network(layers=1), listeners=[Impatient()])
    session.run(None, Network.feeds(4))
    assert failed.is_set()
