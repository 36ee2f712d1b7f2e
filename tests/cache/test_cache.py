"""The persistent cache."""

import os
import stat

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import Events, assert_close, parse, random, run_python

X = random(3, 20)


def dense(seed=0, x="x", w="w", y="y"):
    """A model with one cluster, and its output on X."""
    weight = random(20, 9, seed=seed)
    graph = f"(float[N,20] {x}) => (float[N,9] {y}) {{ [n{seed}] {w}2 = MatMul({x}, {w}) {y} = Relu({w}2) }}"
    return parse(graph, weights={w: weight}), np.maximum(X @ weight, 0)


def run(model, want, **options):
    """Checks the result, and returns the one compile event."""
    events = Events()
    session = clusterjit.InferenceSession(model, listeners=[events], **options)
    assert_close(session.run(None, {session.get_inputs()[0].name: X}), [want])
    (event,) = events.compilations
    return event


def snapshot(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def test_a_second_process_generates_no_code(tmp_path, cache_dir):
    model, want = dense()
    event = run(model, want)
    assert not event.used_persistent_cache
    assert event.disk_miss_reason == "the cache has no entry for this cluster"
    name = f"xla_compile_cache__{event.signature_fingerprint}__{event.cluster_fingerprint}__XLA_CPU_JIT.pb"
    assert os.listdir(cache_dir) == [name]
    assert stat.S_IMODE(cache_dir.stat().st_mode) == 0o700

    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    source = """
import clusterjit, numpy as np
events, progress = [], []
session = clusterjit.InferenceSession("m.onnx", listeners=[events.append], on_compile=progress.append)
np.save("y.npy", session.run(None, {"x": np.load("x.npy")})[0])
assert events[1].used_persistent_cache and not events[1].disk_miss_reason and not progress
"""
    run_python(source, cwd=tmp_path)
    assert_close(np.load(tmp_path / "y.npy"), want)


def test_a_renamed_copy_with_other_weights_shares_code():
    run(*dense())
    assert run(*dense(seed=1, x="a", w="b", y="c")).used_persistent_cache


def test_other_small_constants_do_not_share_code():
    for scale in (2, 3):
        graph = f"(float[N,20] x) => (float[N,20] y) <float c = {{{scale}}}> {{ y = Mul(x, c) }}"
        assert not run(parse(graph), X * scale).used_persistent_cache


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-200] + bytes([data[-200] ^ 1]) + data[-199:],
    ],
    ids=["empty", "truncated", "flipped"],
)
def test_a_damaged_entry_is_replaced(damage, cache_dir, caplog):
    run(*dense())
    (entry,) = cache_dir.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert "damaged" in run(*dense()).disk_miss_reason
    assert str(entry) in caplog.text
    assert run(*dense()).used_persistent_cache


def test_an_unwritable_cache_costs_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert not run(*dense(), cache_dir=tmp_path / "file" / "cache").used_persistent_cache
    assert "compiled code is not cached" in caplog.text


def test_a_read_only_cache_is_used_and_left_alone(cache_dir):
    run(*dense(), cache_read_only=True)
    assert not cache_dir.exists()
    run(*dense())
    before = snapshot(cache_dir)
    assert run(*dense(), cache_read_only=True).used_persistent_cache
    assert "cache_prefix" in run(*dense(), cache_read_only=True, cache_prefix="p").disk_miss_reason
    assert snapshot(cache_dir) == before


def test_an_empty_folder_name_turns_it_off(cache_dir):
    assert run(*dense(), cache_dir="").disk_miss_reason == "the persistent cache is off"
    assert not cache_dir.exists()


def test_native_falls_back_on_a_level_but_a_level_not_on_native():
    run(*dense(), cache_prefix="native")
    event = run(*dense(), cache_prefix="native", cpu="x86-64-v2")
    assert "another CPU target" in event.disk_miss_reason
    run(*dense(), cpu="x86-64-v2")
    assert run(*dense()).used_persistent_cache


def test_the_folder_stays_under_its_cap(cache_dir):
    model, want = dense()
    run(model, want)
    (entry,) = cache_dir.iterdir()
    cap = 3 * entry.stat().st_size
    session = clusterjit.InferenceSession(model, compile_mode="strict", cache_max_bytes=cap)
    for rows in range(4, 10):
        session.warmup(dims={"N": rows})
        assert 0 < sum(path.stat().st_size for path in cache_dir.iterdir()) <= cap


def test_dump_dir_gets_every_stage_even_of_cached_code(tmp_path):
    run(*dense())
    event = run(*dense(), dump_dir=tmp_path / "dump")
    middle = ("simplified", "split", "materialized", "stages", "fused", "loops", "tiled")
    for stage in ("prim", *middle, "kernels", "routines", "mlir", "llvm", "asm"):
        assert (tmp_path / "dump" / f"{event.cluster_name}.0.{stage}").read_text()
