"""Python's listeners: scope, order, errors, background threads and the interpreter's exit."""

import gc
import threading
import weakref

import onnx
import pytest

import clusterjit
from helpers import Events, assert_close, parse, random, run_python

MODEL = parse("(float[n] x) => (float[n] y) { a = Neg(x)  y = Relu(a) }")
FEEDS = {"x": random(9)}


class Flushed(Events):
    flushes = 0

    def flush(self):
        self.flushes += 1


def test_events_are_the_protobuf_messages():
    events = Events()
    clusterjit.InferenceSession(MODEL, listeners=[events]).run(None, FEEDS)
    clustering, compilation = events
    (cluster,) = clustering.summary.clusters
    assert {entry.op: entry.count for entry in cluster.op_histogram} == {"Neg": 1, "Relu": 1}
    assert isinstance(compilation, clusterjit.XlaJitCompilationActivity)
    assert (compilation.cluster_name, compilation.compile_count) == (cluster.name, 1)
    assert compilation.compile_time_us > 0 and not compilation.used_persistent_cache


def test_a_process_wide_listener_hears_every_session_until_removed():
    everyone, own = Flushed(), Events()
    with clusterjit.add_listener(everyone) as handle:
        clusterjit.InferenceSession(MODEL, listeners=[own])
        clusterjit.InferenceSession(MODEL)
        before = everyone.flushes
        handle.flush()
        clusterjit.flush_listeners()
        assert everyone.flushes == before + 2
    assert everyone.flushes == before + 3
    clusterjit.InferenceSession(MODEL)
    handle.remove()
    assert (len(everyone), len(own)) == (2, 1)


def test_a_session_takes_listeners_later_and_flushes_them_on_close():
    kept, removed = Flushed(), Events()
    with clusterjit.InferenceSession(MODEL) as session:
        handle = session.add_listener(kept)
        session.add_listener(removed).remove()
        session.run(None, FEEDS)
    assert (len(kept.compilations), kept.flushes, removed) == (1, 1, [])
    handle.remove()


def test_a_raising_listener_is_logged_and_the_rest_go_on(caplog):
    events = Events()
    session = clusterjit.InferenceSession(MODEL, listeners=[lambda event: 1 / 0, events])
    assert_close(session.run(None, FEEDS), [(-FEEDS["x"]).clip(0)])
    assert len(events) == 2
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError] * 2


def test_ctrl_c_in_a_listener_reaches_the_caller():
    run_python(
        f"""
import time, clusterjit
def interrupted(event):
    raise KeyboardInterrupt
try:
    clusterjit.InferenceSession({MODEL.SerializeToString()!r}, listeners=[interrupted])
    time.sleep(5)
except KeyboardInterrupt:
    raise SystemExit(7)
""",
        status=7,
    )


def test_refuses_a_listener_that_is_not_callable():
    with pytest.raises(TypeError, match="must be callable, not list"):
        clusterjit.add_listener([])


def test_a_listener_may_remove_itself_and_use_its_session():
    session, heard = clusterjit.InferenceSession(MODEL), []

    def once(event):
        heard.append(session.stats().clusters[0].name)
        handle.remove()

    handle = session.add_listener(once)
    session.run(None, FEEDS)
    session.run(None, {"x": random(10)})
    assert heard == ["cluster_0"]


def test_a_listener_may_close_its_session_from_a_background_thread():
    session = clusterjit.InferenceSession(MODEL, compile_mode="async")
    ran, closed, threads = threading.Event(), threading.Event(), []

    def close(event):
        if isinstance(event, clusterjit.XlaJitCompilationActivity):
            ran.wait(60)
            threads.append(threading.get_ident())
            session.close()
            closed.set()

    session.add_listener(close)
    session.run(None, FEEDS)
    ran.set()
    assert closed.wait(60)
    assert threads != [threading.get_ident()]


def test_a_listener_that_refers_to_its_session_is_collected():
    class Owner:
        def __init__(self):
            self.session = clusterjit.InferenceSession(MODEL, listeners=[self.hear])

        def hear(self, event):
            pass

    owner = weakref.ref(Owner())
    gc.collect()
    assert owner() is None


EXITS = {
    "during a background compile": "session.run(None, feeds)",
    "with an exception": "session.run(None, feeds); sys.exit(0)",
    "with daemon threads running": """
def forever():
    for n in itertools.count():
        session.run(None, {"x": np.ones(n % 50, np.float32)})
        clusterjit.InferenceSession(sys.argv[1], listeners=[lambda event: time.sleep(0.001)])
for _ in range(3):
    threading.Thread(target=forever, daemon=True).start()
time.sleep(0.3)
""",
}


@pytest.mark.parametrize("how", EXITS)
def test_exit_is_clean_and_flushes(how, tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    prelude = """
import itertools, sys, threading, time
import numpy as np, clusterjit
class Listener:
    def __init__(self, name): self.name = name
    def __call__(self, event): time.sleep(0.01)
    def flush(self): print(self.name)
clusterjit.add_listener(Listener("process"))
session = clusterjit.InferenceSession(sys.argv[1], compile_mode="async", listeners=[Listener("own")])
feeds = {"x": np.ones(9, np.float32)}
"""
    process = run_python(prelude + EXITS[how], tmp_path / "model.onnx")
    assert process.stderr == ""
    assert set(process.stdout.split()) == {"process", "own"}
