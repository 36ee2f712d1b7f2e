"""Many threads and sessions, listeners that misbehave, and fork or exit at awkward moments."""

import gc
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import clusterjit
from helpers import Events, parse, random
from stress import Dense, run_script, size, started_script

DENSE = Dense()
THREADS = 8


def in_threads(work, count=THREADS):
    """Starts `work(index)` on `count` threads at once, and returns the results."""
    barrier = threading.Barrier(count)

    def start(index):
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(start, range(count), timeout=size(120, None)))


def test_eight_threads_get_the_single_threaded_bits():
    graph = """(float[N,96] x) => (float[N,96] y, float[1,96] total) <int64[1] rows = {0}> {
        q = MatMul(x, w)  t = Transpose(x)  scores = MatMul(q, t)  p = Softmax(scores)
        mixed = MatMul(p, x)  e = Erf(mixed)  y = LayerNormalization(e, scale)
        total = ReduceSum(y, rows) }"""
    model = parse(graph, weights={"w": random(96, 96) / 96, "scale": random(96)})
    feeds = [{"x": random(rows, 96, seed=seed)} for rows in (1, 17, 200) for seed in range(5)]

    def bits(session, feed):
        return [output.tobytes() for output in session.run(None, feed)]

    alone = clusterjit.InferenceSession(model, compile_mode="strict", threads=1, cache_dir="")
    expected = [bits(alone, feed) for feed in feeds]
    shared = clusterjit.InferenceSession(model, compile_mode="strict", threads=2)
    runs = size(2000, 100_000)

    def count_mismatches(thread):
        cases = [(thread + 7 * run) % len(feeds) for run in range(runs // THREADS)]
        return sum(bits(shared, feeds[case]) != expected[case] for case in cases)

    assert in_threads(count_mismatches) == [0] * THREADS
    (cluster,) = shared.stats().clusters
    assert (cluster.specialized_runs, cluster.compiles) == (runs, 3)


def test_threads_with_sessions_of_their_own_share_compiles():
    models = [Dense(width) for width in (20, 33)]
    events = Events()

    def work(thread):
        for step in range(size(4, 100)):
            with models[(thread + step) % 2].open(
                compile_mode="dynamic", threads=1 + step % 3
            ) as s:
                models[(thread + step) % 2].check(s, rows=step)

    with clusterjit.add_listener(events):
        in_threads(work)
    assert sum(not event.used_persistent_cache for event in events.compilations) == 2


def test_closing_a_session_that_others_are_running():
    session = DENSE.open(compile_mode="async")

    def work(thread):
        if thread == 0:
            time.sleep(0.05)
            return session.close()
        with pytest.raises(clusterjit.RunError, match="closed"):
            while True:
                DENSE.check(session, thread)

    in_threads(work)


def test_opening_and_closing_sessions_leaves_memory_flat(no_quarantine):
    source = """
    import gc, pathlib
    dense, sessions = stress.Dense(256), int(sys.argv[1])

    def usage():
        gc.collect()
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
        mappings = pathlib.Path("/proc/self/maps").read_text().count("\\n")
        return {"bytes": pages * os.sysconf("SC_PAGESIZE"), "mappings": mappings,
                "files": len(os.listdir("/proc/self/fd")), "threads": len(os.listdir("/proc/self/task"))}

    def open_and_close(count):
        for n in range(count):
            options = {"cache_dir": ""} if n % 10 == 0 else {}  # One in ten compiles.
            dense.run(64, compile_mode=["auto", "strict", "dynamic"][n % 3], threads=2, **options)

    open_and_close(sessions // 5)
    before = usage()
    open_and_close(sessions)
    print(json.dumps([before, usage()]))
    """
    sessions = size(60, 1000)
    (before, after), _ = run_script(source, sessions)
    print(f"{sessions} sessions: {before} -> {after}")
    # One session's packed weights alone take 256 KiB.
    assert after["bytes"] - before["bytes"] < 2 << 20
    assert after["mappings"] <= before["mappings"] + 8
    assert (after["files"], after["threads"]) == (before["files"], before["threads"])


def test_a_slow_listener_holds_up_no_other_thread_or_session():
    entered, release = threading.Event(), threading.Event()

    def slow(event):
        if not entered.is_set():
            entered.set()
            release.wait(60)

    session = DENSE.open(compile_mode="strict")
    handle = session.add_listener(slow)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(DENSE.check, session, 3)
        assert entered.wait(60)
        DENSE.check(session, 3)
        DENSE.check(session, 4)
        assert DENSE.run(3).used_persistent_cache
        removal = pool.submit(handle.remove)
        time.sleep(0.05)
        assert not first.done() and not removal.done()
        release.set()
        first.result()


def test_a_listener_may_run_compile_and_open_sessions():
    session, rows = DENSE.open(compile_mode="strict"), [4, 5]

    def call_back(event):
        if rows:
            DENSE.check(session, rows.pop())
            DENSE.run(compile_mode="dynamic")
            session.add_listener(str).remove()
            clusterjit.flush_listeners()

    session.add_listener(call_back)
    DENSE.check(session, 3)
    assert session.stats().clusters[0].compiles == 3


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_session_may_be_collected_together_with_its_listeners():
    def make_cycle():
        session = DENSE.open()
        session.add_listener(lambda event: session)
        session.add_listener(str).remove()
        DENSE.check(session)
        return weakref.ref(session)

    session = make_cycle()
    gc.collect()
    assert session() is None


def test_two_listeners_may_remove_each_other_at_once():
    source = """
    import threading
    dense, both_inside = stress.Dense(), threading.Barrier(2)
    sessions = [dense.open(), dense.open()]
    def remover(other):
        return lambda event: (both_inside.wait(), handles[other].remove())
    handles = [sessions[0].add_listener(remover(1)), sessions[1].add_listener(remover(0))]
    threads = [threading.Thread(target=dense.check, args=[s], daemon=True) for s in sessions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(20)
    print(json.dumps([thread.is_alive() for thread in threads]), flush=True)
    os._exit(0)
    """
    assert run_script(source) == ([False, False], "")


def test_listeners_come_go_and_raise_while_events_flow(caplog):
    DENSE.run()
    rounds, steady = size(10, 300), Events()

    def work(thread):
        for _ in range(rounds):
            heard = Events()
            with clusterjit.add_listener(heard), clusterjit.add_listener(lambda event: 1 / 0):
                DENSE.run()
            count = len(heard)
            DENSE.run()
            assert len(heard) == count >= 2

    with clusterjit.add_listener(steady):
        in_threads(work, 4)
    assert len(steady) == 4 * rounds * 2 * 2
    assert {record.exc_info[0] for record in caplog.records} == {ZeroDivisionError}


# The compile takes long enough for a fork or an exit to land in any of its phases.
SLOW_TO_COMPILE = """
    import random as pseudorandom, threading, warnings
    import numpy as np
    from helpers import assert_close, parse, random
    warnings.simplefilter("ignore", DeprecationWarning)  # Of forking with threads.
    widths = list(range(17, 26))
    weights = {f"w{i}": random(a, b) / 4 for i, (a, b) in enumerate(zip(widths, widths[1:]))}
    layers = " ".join(f"m{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(m{i})" for i in range(8))
    model = parse(f"(float[N,17] x0) => (float[N,25] x8) {{ {layers} }}", weights=weights)
    def check(session, rows):
        x = y = random(rows, 17)
        for weight in weights.values():
            y = np.tanh(y @ weight)
        assert_close(session.run(None, {"x0": x}), [y])
"""


@pytest.mark.parametrize("compiler", ["background", "another thread"])
def test_fork_during_a_compile(compiler):
    source = """
    draw = pseudorandom.Random(0)
    def in_child():
        check(session, 3)
        session.wait_for_compiles()
        check(session, 3)
        assert session.stats().clusters[0].specialized_runs > 0
        session.close()
    for _ in range(int(sys.argv[2])):
        clusterjit.cache.clear()
        compiling = threading.Event()
        session = clusterjit.InferenceSession(
            model, compile_mode="async" if sys.argv[1] == "background" else "strict", threads=2,
            listeners=[lambda event: time.sleep(0.01)], on_compile=lambda _: compiling.set())
        caller = threading.Thread(target=check, args=[session, 3])
        caller.start()
        compiling.wait()
        if sys.argv[1] == "background":
            caller.join()
        time.sleep(draw.choice([0, 0.02, 0.1]) * draw.random())
        assert stress.wait(stress.fork(in_child)) == 0
        caller.join()
        session.wait_for_compiles()
        check(session, 3)
    """
    assert run_script(SLOW_TO_COMPILE + source, compiler, size(3, 50)) == (None, "")


def test_fork_while_a_listener_is_being_called():
    source = """
    import threading, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    dense, entered, release = stress.Dense(), threading.Event(), threading.Event()
    session = dense.open(compile_mode="async")
    handle = session.add_listener(lambda event: (entered.set(), release.wait()))
    dense.check(session)
    entered.wait()
    status = stress.wait(stress.fork(lambda: (handle.remove(), dense.check(session, 4), session.close())))
    release.set()
    print(status)
    """
    assert run_script(source) == (0, "")


def test_a_child_does_not_keep_its_dead_parents_cache_lock(cache_dir):
    source = """
    import threading, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    dense, compiling, parent = stress.Dense(), threading.Event(), os.getpid()
    def hold(progress):
        if os.getpid() == parent:
            compiling.set()
            threading.Event().wait()
    session = dense.open(on_compile=hold)
    threading.Thread(target=dense.check, args=[session]).start()
    compiling.wait()
    def in_child():
        print("forked", flush=True)
        dense.check(session)
        print(session.stats().clusters[0].compiles, flush=True)
    stress.wait(stress.fork(in_child))
    """
    with started_script(source) as parent:
        assert parent.stdout.readline() == "forked\n"
        time.sleep(0.2)
        assert not list(cache_dir.glob("*.pb"))
        parent.kill()
        assert parent.stdout.read() == "1\n"
    assert len(os.listdir(cache_dir)) == 1 and DENSE.run().used_persistent_cache


@pytest.mark.parametrize("mode", ["async", "strict"])
def test_exit_during_a_compile(mode):
    source = """
    compiling = threading.Event()
    session = clusterjit.InferenceSession(
        model, compile_mode=sys.argv[1], threads=2, listeners=[str], on_compile=lambda _: compiling.set())
    threading.Thread(target=check, args=[session, 3], daemon=True).start()
    compiling.wait()
    time.sleep(float(sys.argv[2]))
    """
    for attempt in range(size(1, 25)):
        clusterjit.cache.clear()
        assert run_script(SLOW_TO_COMPILE + source, mode, attempt * 0.004) == (None, "")
        assert not clusterjit.cache.verify()
