"""Whatever happens to the cache, a run is right, costs at most a warning and a compile, and heals it."""

import fcntl
import itertools
import os
import random as pseudorandom
import shutil
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import clusterjit
from cache_files import as_another_builds, as_later_format, tensorflows_entry
from clusterjit import cache
from helpers import parse, random
from stress import NOBODY, Dense, run_script, size, started_script

DENSE = Dense()
HOLDS_THE_LOCK = """
    def hold(progress):
        print("compiling", flush=True)
        sys.stdin.readline()
    stress.Dense().run(on_compile=hold)
"""


def only_entry(cache_dir):
    (entry,) = cache_dir.glob("*.pb")
    return entry


def flip_bit(data, draw, other):
    position = draw.randrange(len(data))
    return data[:position] + bytes([data[position] ^ 1 << draw.randrange(8)]) + data[position + 1 :]


def overwrite(data, draw, filler):
    start = draw.randrange(len(data))
    end = min(start + draw.choice([2, 16, 512]), len(data))
    return data[:start] + filler(end - start) + data[end:]


def splice(data, draw, other):
    cut = draw.randrange(len(data))
    return data[:cut] + other[cut:]


DAMAGES = {
    "flipped": flip_bit,
    "flipped in the key": lambda data, draw, other: flip_bit(data[:400], draw, other) + data[400:],
    "truncated": lambda data, draw, other: data[: draw.randrange(len(data))],
    "zeroed": lambda data, draw, other: overwrite(data, draw, bytes),
    "overwritten": lambda data, draw, other: overwrite(data, draw, draw.randbytes),
    "extended": lambda data, draw, other: data + draw.randbytes(draw.randrange(1, 99)),
    "spliced": splice,
    "swapped": lambda data, draw, other: other,
    "empty or noise": lambda data, draw, other: draw.randbytes(draw.choice([0, 1, 5000])),
    "foreign": lambda data, draw, other: draw.choice([tensorflows_entry(), b"<html>404</html>"]),
}


@pytest.mark.parametrize("seed", range(size(1, 5)))
def test_damaged_entries_give_the_right_answer_and_heal(seed, cache_dir, caplog, capfd):
    modes = ["strict", "dynamic"]
    entries = {}
    for mode in modes:
        DENSE.run(compile_mode=mode)
        (entries[mode],) = set(cache_dir.iterdir()) - set(entries.values())
    sound = {mode: entry.read_bytes() for mode, entry in entries.items()}
    draw = pseudorandom.Random(seed)
    count, recompiled = size(40, 200), 0
    for kind in itertools.islice(itertools.cycle(DAMAGES), count):
        mode, other = draw.sample(modes, 2)
        while (damaged := DAMAGES[kind](sound[mode], draw, sound[other])) == sound[mode]:
            pass
        entries[mode].write_bytes(damaged)
        caplog.clear()
        event = DENSE.run(compile_mode=mode)
        # Damage to bytes that nothing reads, such as the key's prefix, is harmless.
        assert len(caplog.records) == (0 if event.used_persistent_cache else 1), kind
        assert event.used_persistent_cache or entries[mode].name in event.disk_miss_reason, kind
        recompiled += not event.used_persistent_cache
        assert DENSE.run(compile_mode=mode).used_persistent_cache, kind
        assert not cache.verify()
    assert recompiled > 0.9 * count
    assert capfd.readouterr().err == ""
    print(f"{count} damaged entries: {recompiled} recompiled, {count - recompiled} harmless")


@pytest.mark.parametrize("seed", range(size(1, 4)))
def test_a_writer_may_be_killed_at_any_point(seed, cache_dir):
    """A limit on file sizes has the kernel kill the writer at an exact byte of the entry."""
    source = """
    import collections, pathlib, random, resource, signal, threading
    dense, folder, draw = stress.Dense(), pathlib.Path(sys.argv[1]), random.Random(sys.argv[4])
    dense.run()
    (entry,) = folder.iterdir()
    entry_bytes = entry.stat().st_size

    def die_at_byte(byte):
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (byte, byte))
        dense.run()

    def die_after_compiling(seconds):
        def start_timer(progress):
            if progress.finished:
                threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()
        dense.run(on_compile=start_timer)
        signal.pause()

    def check_survivor():
        was_stored = entry.exists()
        assert dense.run().used_persistent_cache == was_stored
        assert dense.run().used_persistent_cache and not clusterjit.cache.verify()

    for byte in [0, entry_bytes - 1, *draw.sample(range(entry_bytes), int(sys.argv[2]) - 2)]:
        entry.unlink()
        before = set(folder.glob("*-tmp"))
        assert stress.wait(stress.fork(lambda: die_at_byte(byte))) == -signal.SIGXFSZ
        assert [path.stat().st_size for path in set(folder.glob("*-tmp")) - before] == [byte]
        check_survivor()
    for _ in range(int(sys.argv[3])):
        entry.unlink()
        seconds = draw.uniform(0, 0.002)
        assert stress.wait(stress.fork(lambda: die_after_compiling(seconds))) == -signal.SIGKILL
        check_survivor()
    """
    _, warnings = run_script(source, cache_dir, size(8, 50), size(4, 25), seed)
    assert warnings == ""
    for leftover in cache_dir.glob("*.clusterjit-*"):
        os.utime(leftover, (0, 0))
    DENSE.run(rows=4)
    assert [path.suffix for path in cache_dir.iterdir()] == [".pb", ".pb"]


def test_a_full_disk_costs_one_warning_and_leaves_nothing(cache_dir):
    source = """
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    dense = stress.Dense()
    session = dense.open(compile_mode="strict")
    for rows in (3, 4):
        dense.check(session, rows)
    assert not os.listdir(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    dense.check(session, 5)
    """
    _, warnings = run_script(source, cache_dir)
    assert warnings.count("\n") == 1 and "compiled code is not cached: cannot write" in warnings
    assert DENSE.run(rows=5).used_persistent_cache


@pytest.mark.parametrize("when", ["before", "during"])
def test_the_folder_may_vanish_before_or_during_a_compile(when, cache_dir, caplog):
    def remove_folder(progress):
        if when == "during" and progress.finished:
            shutil.rmtree(cache_dir)

    session = DENSE.open(compile_mode="strict", on_compile=remove_folder)
    DENSE.check(session, 3)
    shutil.rmtree(cache_dir)
    DENSE.check(session, 4)
    assert DENSE.run(rows=4).used_persistent_cache and not caplog.records
    assert stat.S_IMODE(cache_dir.stat().st_mode) == 0o700


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink(path, path)])
def test_what_is_not_a_file_in_an_entrys_place_does_no_harm(make, cache_dir):
    DENSE.run()
    entry = only_entry(cache_dir)
    entry.unlink()
    make(entry)
    make(f"{entry}.clusterjit-lock")
    assert entry.name in DENSE.run().disk_miss_reason
    assert DENSE.run().used_persistent_cache == (make is not os.mkdir)


def test_another_builds_entry_is_not_run_and_is_named_as_the_reason(cache_dir):
    DENSE.run(compile_mode="dynamic")
    theirs = as_another_builds(only_entry(cache_dir), compiler="0123abcd")
    assert "only for another build of the compiler ('0123abcd'" in DENSE.run().disk_miss_reason
    (ours,) = set(cache_dir.iterdir()) - {theirs}
    shutil.copy(theirs, ours)
    assert "another entry than its name says" in DENSE.run().disk_miss_reason
    assert theirs.exists()


def test_another_cpus_entry_is_not_run(cache_dir):
    DENSE.run()
    as_another_builds(only_entry(cache_dir), target="x86-64-v9")
    assert "only for another CPU target ('x86-64-v9'" in DENSE.run().disk_miss_reason


def test_a_later_formats_entry_is_not_run(cache_dir):
    DENSE.run()
    name = only_entry(cache_dir)
    as_later_format(name)
    assert "another version of clusterjit (format 2" in DENSE.run(rows=4).disk_miss_reason
    DENSE.run()
    as_later_format(name, keep_name=True)
    assert "has format version 2, not 1" in DENSE.run().disk_miss_reason
    assert DENSE.run().used_persistent_cache


def test_a_damaged_entry_goes_even_if_no_compile_replaces_it(cache_dir, caplog):
    DENSE.run(compile_mode="strict")
    entry = only_entry(cache_dir)
    DENSE.run(compile_mode="dynamic")
    entry.write_bytes(b"")
    assert DENSE.run().used_persistent_cache and DENSE.run().used_persistent_cache
    assert len(caplog.records) == 1


def test_eviction_and_clearing_while_others_read(cache_dir, caplog):
    DENSE.run()
    cap = 3 * only_entry(cache_dir).stat().st_size

    def work(seed):
        draw = pseudorandom.Random(seed)
        events = []
        for _ in range(size(10, 200)):
            rows = draw.randrange(1, 6)
            events.append(DENSE.run(rows, compile_mode="strict", cache_max_bytes=cap))
            if draw.random() < 0.1:
                cache.clear()
        return events

    with ThreadPoolExecutor(4) as pool:
        events = list(itertools.chain(*pool.map(work, range(4))))
    assert {event.used_persistent_cache for event in events} == {False, True}
    assert not caplog.records and not cache.verify()
    assert sum(path.stat().st_size for path in cache_dir.iterdir()) <= cap


@pytest.mark.parametrize("mode", ["auto", *size([], ["strict", "dynamic", "async"])])
def test_eight_processes_compile_each_cluster_once(mode, cache_dir):
    source = """
    import numpy as np
    from helpers import assert_close, parse, random
    graph = '''(float[N,40] x) => (float[N,40] y) {
        a = MatMul(x, w)  b = Neg(a)  c = Softmax(b)  d = Neg(c)  y = Tanh(d) }'''
    x, w, compiled = random(5, 40), random(40, 40) / 8, []
    def slowly(progress):
        if not progress.finished:
            compiled.append(progress.cluster)
            time.sleep(0.05)
    def work():
        session = clusterjit.InferenceSession(
            parse(graph, weights={"w": w}), exclude_ops="Neg", compile_mode=sys.argv[1], on_compile=slowly)
        os.read(starter, 1)
        e = np.exp(-(x @ w))
        assert_close(session.run(None, {"x": x}), [np.tanh(-e / e.sum(1, keepdims=True))])
        session.wait_for_compiles()
        assert all(cluster.executables == 1 for cluster in session.stats().clusters)
        os.write(reporter, "".join(name + " " for name in compiled).encode())
    (starter, start), (reports, reporter) = os.pipe(), os.pipe()
    children = [stress.fork(work) for _ in range(8)]
    os.write(start, bytes(8))
    assert [stress.wait(child) for child in children] == [0] * 8
    print(json.dumps(sorted(os.read(reports, 9999).decode().split())))
    """
    for _ in range(size(1, 5)):
        shutil.rmtree(cache_dir, ignore_errors=True)
        assert run_script(source, mode) == (["cluster_0", "cluster_1", "cluster_2"], "")
        assert len(os.listdir(cache_dir)) == 3


def test_two_variants_compiled_at_once_are_both_kept():
    model = parse("(float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }")
    barrier = threading.Barrier(2)

    def compiles(m):
        session = clusterjit.InferenceSession(
            model, compile_mode="dynamic", on_compile=lambda _: time.sleep(0.05)
        )
        barrier.wait()
        session.run(None, {"a": random(4), "b": random(m)})
        return session.stats().clusters[0].compiles

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(compiles, [4, 1])) == [1, 1]
        assert list(pool.map(compiles, [4, 1])) == [0, 0]


@pytest.mark.parametrize("holder_dies", [False, True])
def test_a_waiter_loads_the_holders_work_or_takes_over_from_the_dead(holder_dies, cache_dir):
    with ThreadPoolExecutor(1) as pool, started_script(HOLDS_THE_LOCK) as holder:
        assert holder.stdout.readline() == "compiling\n"
        waiter = pool.submit(DENSE.run)
        time.sleep(0.3)
        assert not waiter.done()
        assert [file.state for file in cache.list_files().files] == ["in_use"]
        assert not cache.clear().files
        holder.kill() if holder_dies else holder.stdin.close()
        assert waiter.result(30).used_persistent_cache != holder_dies
    assert [path.suffix for path in cache_dir.iterdir()] == [".pb"]


@pytest.fixture
def held_lock(cache_dir):
    """The lock on DENSE's first compile."""
    DENSE.run()
    entry = only_entry(cache_dir)
    entry.unlink()
    with open(f"{entry}.clusterjit-lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock


def test_nobody_waits_for_a_holder_that_is_stuck(held_lock):
    os.utime(held_lock.name, (0, 0))
    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(DENSE.run).result(30).used_persistent_cache
    assert DENSE.run().used_persistent_cache


def test_closing_a_session_ends_its_wait_for_a_lock(held_lock):
    session = DENSE.open(compile_mode="async")
    DENSE.check(session)
    time.sleep(0.1)
    assert session.stats().clusters[0].executables == 0
    with ThreadPoolExecutor(1) as pool:
        pool.submit(session.close).result(30)


def test_ctrl_c_ends_a_wait_for_a_lock(held_lock):
    source = """
    import signal
    session = stress.Dense().open()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    start = time.monotonic()
    try:
        stress.Dense().check(session)
    except KeyboardInterrupt:
        print(time.monotonic() - start)
    """
    assert run_script(source)[0] < 30


def test_code_is_not_loaded_from_what_any_user_can_write(tmp_path, caplog):
    folder = tmp_path / "cache"
    DENSE.run(cache_dir=folder)
    entry = only_entry(folder)
    entry.chmod(0o666)
    assert f"any user can write to '{entry}'" in DENSE.run(cache_dir=folder).disk_miss_reason
    assert DENSE.run(cache_dir=folder).used_persistent_cache

    folder.chmod(0o777)
    caplog.clear()
    assert f"any user can write to '{folder}'" in DENSE.run(cache_dir=folder).disk_miss_reason
    private = folder / f"clusterjit-{os.geteuid()}"
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert DENSE.run(cache_dir=folder).used_persistent_cache and not caplog.records
    assert cache.list_files(cache_dir=folder).folder == private


@pytest.mark.parametrize("how", ["open", "link", *["owned"] * (os.geteuid() == 0)])
def test_a_private_folder_that_is_not_private_is_not_used(how, tmp_path, caplog):
    scratch, real = tmp_path / "scratch", tmp_path / "real"
    DENSE.run(cache_dir=real)
    scratch.mkdir()
    scratch.chmod(0o1777)
    private = scratch / f"clusterjit-{os.geteuid()}"
    if how == "link":
        private.symlink_to(real)
    else:
        real.rename(private)
        private.chmod(0o777) if how == "open" else os.chown(private, NOBODY, NOBODY)
    assert str(private) in DENSE.run(cache_dir=scratch).disk_miss_reason
    assert len(caplog.records) == 1 and len(os.listdir(private)) == 1


@pytest.mark.parametrize("home", [None, "read-only"])
@pytest.mark.parametrize("scratch_mode", [0o1777, 0o555])
def test_a_container_without_a_home_uses_its_scratch_volume(home, scratch_mode, open_folder):
    for name, mode in {"read-only": 0o555, "scratch": scratch_mode}.items():
        (open_folder / name).mkdir()
        (open_folder / name).chmod(mode)
    source = """
    dense = stress.Dense()
    dense.run(cache_dir="")  # Imports all that it needs, while it still can.
    import logging
    stress.become_another_user()
    print(json.dumps([os.geteuid(), [dense.run().used_persistent_cache for _ in range(2)]]))
    """
    environment = {
        "HOME": home and open_folder / home,
        "XDG_CACHE_HOME": None,
        "TMPDIR": open_folder / "scratch",
    }
    (user, hits), warnings = run_script(source, environment=environment)
    if scratch_mode == 0o555:
        assert hits == [False, False] and warnings.count("compiled code is not cached") == 2
    else:
        assert (hits, warnings) == ([False, True], "")
        private = open_folder / "scratch" / f"clusterjit-{user}"
        assert stat.S_IMODE(private.stat().st_mode) == 0o700


def test_a_read_only_folder_serves_what_it_has(open_folder):
    DENSE.run(cache_dir=open_folder / "cache")
    only_entry(open_folder / "cache").chmod(0o444)
    (open_folder / "cache").chmod(0o555)
    source = """
    dense = stress.Dense()
    dense.run(cache_dir="")
    import logging
    stress.become_another_user()
    print(json.dumps([dense.run(n, cache_dir=sys.argv[1]).used_persistent_cache for n in (3, 4)]))
    """
    hits, warnings = run_script(source, open_folder / "cache")
    assert hits == [True, False] and warnings.count("\n") == 1
