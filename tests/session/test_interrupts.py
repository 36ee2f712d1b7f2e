"""Ctrl-C, and any other signal whose handler raises, stops a run."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import clusterjit
from helpers import Events, assert_close, parse, random, run_python

ENDLESS = """(float x, bool go) => (float y) {
  y = Loop("", go, x) <body = b (int64 i, bool c, float s) => (bool c, float t) { t = Neg(s) }> }"""


def slow_to_compile(kernels=60):
    """Each slice has a size of its own, and so a kernel."""
    ends = {f"e{i}": [i] for i in range(1, kernels + 1)}
    nodes = " ".join(f"s{e} = Slice(x, zero, {e}) y{e} = Softmax(s{e})" for e in ends)
    outputs = ", ".join(f"y{e}" for e in ends)
    return parse(f"(float[64] x) => ({outputs}) {{ {nodes} }}", weights={"zero": [0], **ends})


@contextlib.contextmanager
def ctrl_c(handler=signal.default_int_handler):
    """Gives a function that sends SIGINT after a delay, in which the caller gets back into C++."""
    timers = []

    def press(delay=0.01):
        timers.append(threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]))
        timers[-1].start()

    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield press
    finally:
        for timer in timers:
            timer.join()
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_a_script_in_an_endless_loop(tmp_path):
    (tmp_path / "model.onnx").write_bytes(parse(ENDLESS).SerializeToString())
    source = """if True:
        import signal, sys, clusterjit
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = clusterjit.InferenceSession(sys.argv[1], listeners=[lambda e: print(flush=True)])
        try:
            session.run(None, {"x": 1, "go": True})
        except KeyboardInterrupt as interrupt:
            print(session.run(None, {"x": 5, "go": False})[0], interrupt.__context__)"""
    command = [sys.executable, "-c", source, tmp_path / "model.onnx"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            for _ in ("clustering", "remark", "compilation"):
                process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0].strip() == "5.0 None"
        finally:
            process.kill()


@pytest.mark.parametrize("method", ["run", "warmup"])
def test_ctrl_c_stops_a_compile_and_the_next_run_starts_it_again(method):
    events, feeds = Events(), {"x": random(64)}
    with ctrl_c() as press:
        first = iter([True])
        session = clusterjit.InferenceSession(
            slow_to_compile(),
            listeners=[events],
            on_compile=lambda progress: next(first, False) and press(),
        )
        with pytest.raises(KeyboardInterrupt):
            session.run(None, feeds) if method == "run" else session.warmup(feeds)
    assert not events.compilations and not events.remarks
    if method == "run":
        assert_close(session.run(None, feeds)[0], np.ones(1, np.float32))
        assert len(events.compilations) == 1


def test_ctrl_c_stops_a_wait_for_another_threads_compile():
    started, resume = threading.Event(), threading.Event()
    session = clusterjit.InferenceSession(
        parse("(float x) => (float y) { y = Neg(x) }"),
        on_compile=lambda progress: (started.set(), resume.wait(60)),
    )
    other = threading.Thread(target=session.run, args=[None, {"x": 1}])
    other.start()
    started.wait()
    with ctrl_c() as press, pytest.raises(KeyboardInterrupt):
        press(0.1)
        session.run(None, {"x": 1})
    assert other.is_alive()
    resume.set()
    other.join()


def test_ctrl_c_stops_a_wait_for_background_compiles():
    resume = threading.Event()
    session = clusterjit.InferenceSession(
        parse("(float x) => (float y) { y = Neg(x) }"),
        compile_mode="async",
        on_compile=lambda progress: resume.wait(60),
    )
    session.run(None, {"x": 1})
    with ctrl_c() as press, pytest.raises(KeyboardInterrupt):
        press(0.1)
        session.wait_for_compiles()
    assert session.stats().clusters[0].compiles == 0
    resume.set()


def test_a_handler_that_returns_lets_the_run_go_on_and_one_that_raises_ends_it():
    session = clusterjit.InferenceSession(parse(ENDLESS))
    refusals = []

    def handler(*_):
        if refusals:
            raise TimeoutError("enough")
        with pytest.raises(clusterjit.RunError, match="interrupted its own run") as refusal:
            session.run(None, {"x": 1, "go": False})
        refusals.append(refusal)
        press()

    with ctrl_c(handler) as press, pytest.raises(TimeoutError, match="enough"):
        session.add_listener(lambda event: press())
        session.run(None, {"x": 1, "go": True})


def test_a_kernel_that_is_long_enough_to_be_cut_into_slices_does_all_its_work():
    size = 2603
    x = np.random.default_rng(0).integers(-3, 4, (size, size)).astype(np.float32)
    model = parse(f"(float[{size},{size}] x) => (y) {{ y = MatMul(x, x) }}")
    (y,) = clusterjit.InferenceSession(model, threads=1).run(None, {"x": x})
    # Freivalds' check, which is exact on small integers.
    probe = np.random.default_rng(1).integers(1, 1000, size).astype(np.float64)
    np.testing.assert_array_equal(y @ probe, x @ (x @ probe))


def test_the_library_installs_no_signal_handler(tmp_path):
    (tmp_path / "model.onnx").write_bytes(slow_to_compile(2).SerializeToString())
    run_python(
        """if True:
        import ctypes, sys, numpy
        def handlers():
            actions = [(ctypes.c_void_p * 32)() for _ in range(32)]
            for number, action in enumerate(actions):
                ctypes.CDLL(None).sigaction(number, None, action)
            return [action[0] for action in actions]
        before = handlers()
        import clusterjit
        during = []
        session = clusterjit.InferenceSession(sys.argv[1], on_compile=lambda _: during.append(handlers()))
        session.warmup()
        assert any(before) and during and all(now == before for now in [*during, handlers()])""",
        tmp_path / "model.onnx",
    )
