"""What the calling thread's floating-point mode and affinity change, and what they do not."""

import contextlib
import ctypes
import functools
import os

import numpy as np
import pytest

import clusterjit
from helpers import parse, random, run_python

pytestmark = pytest.mark.needs("frameworks", "libraries")

FLUSH, ROUND_UP = 0x8040, 0x4000
LIBM = ctypes.CDLL("libm.so.6")
SCALE = parse("(float[n] x) => (float[n] y) { y = Mul(x, k) }", weights={"k": np.float32(1e-10)})
TINY = np.full(1 << 19, 1e-30, np.float32)


def environment():
    state = (ctypes.c_uint32 * 8)()
    LIBM.fegetenv(state)
    return state


@contextlib.contextmanager
def callers_mode(bits):
    """Sets bits of MXCSR, as torch.set_flush_denormal does."""
    before, changed = environment(), environment()
    changed[7] |= bits
    LIBM.fesetenv(changed)
    try:
        yield
        assert environment()[7] & bits == bits
    finally:
        LIBM.fesetenv(before)


@pytest.mark.parametrize("options", [{"compile_mode": "strict"}, {"auto_jit": "off"}])
@pytest.mark.parametrize(("bits", "x"), [(FLUSH, TINY), (ROUND_UP, random(1 << 19))])
def test_the_callers_mode_changes_no_result(options, bits, x):
    want = (x * np.float32(1e-10)).tobytes()
    with callers_mode(bits):
        session = clusterjit.InferenceSession(SCALE, threads=2, **options)
        assert all(session.run(None, {"x": x})[0].tobytes() == want for _ in range(10))


def test_the_callers_mode_changes_no_folded_constant():
    model = parse("() => (y) { y = Mul(a, a) }", weights={"a": np.float32(1e-20)})
    want = np.float32(1e-20) * np.float32(1e-20)
    with callers_mode(FLUSH):
        (got,) = clusterjit.InferenceSession(model).run(None, {})
    assert got == want != 0


@pytest.mark.parametrize("options", [{"compile_mode": "strict"}, {"auto_jit": "off"}])
def test_sessions_that_flush_and_that_do_not_share_workers(options):
    sessions = {
        flush: clusterjit.InferenceSession(SCALE, threads=2, flush_denormals=flush, **options)
        for flush in (True, False)
    }
    for _ in range(10):
        for flush, session in sessions.items():
            (y,) = session.run(None, {"x": TINY})
            assert np.count_nonzero(y) == (0 if flush else TINY.size)
    assert environment()[7] & FLUSH == 0


def test_onnxruntimes_setting_flushes_denormals():
    import onnxruntime

    for module, open_session in [
        (clusterjit, clusterjit.InferenceSession),
        (onnxruntime, functools.partial(clusterjit.ort.InferenceSession, claim_all=True)),
    ]:
        options = module.SessionOptions()
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        with callers_mode(0):  # ONNX Runtime changes it.
            assert not open_session(SCALE, options).run(None, {"x": TINY})[0].any()


WORKERS = """
import contextlib, os, pathlib, sys, threading, numpy, clusterjit
allowed = os.sched_getaffinity(0)
def run():
    session = clusterjit.InferenceSession(bytes.fromhex(sys.argv[1]), threads=2, compile_mode="strict")
    own = os.sched_getaffinity(0)
    session.run(None, {"x": numpy.ones(1 << 20, "f")})
    assert os.sched_getaffinity(0) == own and len(own) <= 2
def pinned():
    os.sched_setaffinity(0, [min(allowed)])
    run()
%s
def name(task):
    with contextlib.suppress(OSError):  # A thread that was joined may be ending.
        return (task / "comm").read_text()
tasks = pathlib.Path("/proc/self/task").iterdir()
(worker,) = (int(task.name) for task in tasks if name(task) == "clusterjit\\n")
print(sorted(os.sched_getaffinity(worker)))
"""


@pytest.mark.parametrize(
    ("start", "count"),
    [
        ("thread = threading.Thread(target=pinned); thread.start(); thread.join()", None),
        ("os.environ['OMP_PROC_BIND'] = 'true'; import torch; run()", None),
        ("pinned()", 1),
    ],
)
def test_workers_take_the_cores_of_the_process_and_not_of_a_pinned_thread(start, count):
    output = run_python(WORKERS % start, SCALE.SerializeToString().hex()).stdout
    assert output == f"{sorted(os.sched_getaffinity(0))[:count]}\n"
