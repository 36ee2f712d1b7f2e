"""Caches that are built ahead of time, the deploy check, and `cache_only`."""

import json
import os
import shutil
import stat

import numpy as np
import onnx
import pytest

import clusterjit
from cache_files import as_another_builds
from clusterjit import cache
from helpers import HOST_CPU_LEVELS, Events, assert_close, parse, random, run_command
from stress import Dense, run_script

DENSE = Dense()
# Its guards ask whether each of A and B is 1, and whether they are equal.
BROADCAST = parse("(float[A,4] a, float[B,4] b) => (float[?,4] y) { y = Add(a, b) }")


@pytest.fixture
def model_file(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DENSE.model)
    return tmp_path / "m.onnx"


def test_a_copied_read_only_cache_serves_another_user(model_file, open_folder):
    built, deployed = open_folder / "new" / "built", open_folder / "deployed"
    arguments = [model_file, "--cache-dir", built, "--cpu", "x86-64-v2,x86-64-v3", "--dim", "N=8,9"]
    result = json.loads(
        run_command("clusterjit", "precompile", *arguments, "--json", umask=0o077).stdout
    )
    assert sorted((entry["cpu"], entry["signature"]) for entry in result["entries"]) == [
        (cpu, f"x: float32[{rows},20]") for cpu in ("x86-64-v2", "x86-64-v3") for rows in "89?"
    ]
    assert {stat.S_IMODE(path.stat().st_mode) for path in (built, built.parent)} == {0o755}
    assert {stat.S_IMODE(path.stat().st_mode) for path in built.iterdir()} == {0o644}
    again = run_command("clusterjit", "precompile", *arguments).stdout
    assert "6 executables, 0 compiled and 6 already cached" in again

    shutil.copytree(built, deployed)
    run_command("chmod", "-R", "a-w", deployed)
    source = """
    dense = stress.Dense()
    dense.run(cache_dir="")  # Imports all that it needs, while it still can.
    dense.open().stats()
    stress.become_another_user()
    for mode in ("auto", "dynamic", "cache_only"):
        session = dense.open(cache_dir=sys.argv[1], compile_mode=mode)
        for rows in (8, 1, 0, 33, 9):
            dense.check(session, rows)
        assert session.stats().clusters[0].compiles == 0
    """
    assert run_script(source, deployed) == (None, "")


def test_a_host_takes_the_best_level_that_it_can_run():
    levels = ["x86-64-v2", "x86-64-v3", "x86-64-v4"]
    entries = clusterjit.precompile(DENSE.model, cpu=levels).entries
    assert [entry.cpu for entry in entries] == levels
    clusterjit.precompile(DENSE.model, cpu="x86-64-v2", dims={"N": 3})
    for level in reversed(HOST_CPU_LEVELS[1:]):
        event = DENSE.run(compile_mode="cache_only")
        path = entries[levels.index(level)].path
        assert path.endswith(f"__{event.cluster_fingerprint}__XLA_CPU_JIT.pb")
        os.unlink(path)
    assert not DENSE.run(compile_mode="cache_only").symbolic


def test_every_variant_is_built_and_another_targets_numbers_hide_none():
    session = clusterjit.InferenceSession(BROADCAST, compile_mode="dynamic")
    session.run(None, {"a": random(5, 4), "b": random(1, 4)})
    assert not clusterjit.precompile(BROADCAST, cpu="x86-64-v2").gaps
    session = clusterjit.InferenceSession(BROADCAST, compile_mode="cache_only")
    for rows_a, rows_b in [(6, 1), (7, 7), (1, 9), (1, 1), (0, 0), (0, 1), (1, 0)]:
        a, b = random(rows_a, 4), random(rows_b, 4, seed=1)
        assert_close(session.run(None, {"a": a, "b": b}), [a + b])


def test_unnamed_dimensions_and_clusters_after_a_host_op_are_covered():
    graph = """(float[?,?] x) => (int64[2,?] y) {
        r = Relu(x)  where = NonZero(r)  y = Mul(where, where) }"""
    result = clusterjit.precompile(parse(graph))
    assert {entry.cluster for entry in result.entries} == {"cluster_0", "cluster_1"}
    session = clusterjit.InferenceSession(parse(graph), compile_mode="cache_only")
    for shape in [(1, 1), (4, 1), (6, 11)]:
        x = random(*shape)
        assert_close(session.run(None, {"x": x}), [np.array(np.nonzero(x > 0)) ** 2])


def test_a_model_with_an_op_of_the_hosts():
    graph = "(float[N] x) => (float[N] y) { a = Neg(x)  b = my.Sort(a)  y = Relu(b) }"
    model, ops = parse(graph, domains={"my": 1}), [clusterjit.Op("my", "Sort", np.sort)]
    assert len(clusterjit.precompile(model, ops=ops).entries) == 2
    assert cache.verify_model(model, ops=ops).hits == 2


def test_a_model_whose_guards_suggest_nothing_needs_its_shapes_named():
    graph = """(float[N] x) => (float[?,99991] y) <int64[2] shape = {-1, 99991}, float[1] one = {1}> {
        longer = Concat<axis = 0>(x, one)  y = Reshape(longer, shape) }"""
    with pytest.raises(clusterjit.InputError, match=r"give its dimensions or inputs.*Reshape"):
        clusterjit.precompile(parse(graph))
    clusterjit.precompile(parse(graph), dims={"N": 199981})
    session = clusterjit.InferenceSession(parse(graph), compile_mode="cache_only")
    assert session.run(None, {"x": random(499954)})[0].shape == (5, 99991)


def test_a_branch_that_no_run_takes_is_reported_until_inputs_reach_it(tmp_path):
    graph = """(float[4] x, int64 k) => (float[4] y) <int64 seven = {7}> {
        rare = Equal(k, seven)
        y = If(rare) <then_branch = t () => (float[4] a) { a = Exp(x) },
                      else_branch = e () => (float[4] b) { b = Neg(x) }> }"""
    onnx.save(parse(graph), tmp_path / "m.onnx")
    (gap,) = clusterjit.precompile(tmp_path / "m.onnx").gaps
    assert "no run reached it" in gap.reason
    check = cache.verify_model(tmp_path / "m.onnx")
    assert check and check.unchecked == [gap]
    clusterjit.InferenceSession(tmp_path / "m.onnx", compile_mode="cache_only")

    assert not cache.verify_model(tmp_path / "m.onnx", inputs={"k": 7})
    np.save(tmp_path / "k.npy", np.array(7))
    run_command("clusterjit", "precompile", "m.onnx", "--input", "k=k.npy", cwd=tmp_path)
    assert cache.verify_model(tmp_path / "m.onnx", inputs={"k": 7})


def test_strict_builds_and_checks_the_named_shapes_alone():
    dims = [{"N": [2, 3]}, {"N": 5}]
    entries = clusterjit.precompile(DENSE.model, dims=dims, compile_mode="strict").entries
    assert [entry.signature for entry in entries] == [f"x: float32[{n},20]" for n in (2, 3, 5)]
    assert cache.verify_model(DENSE.model, dims=dims, compile_mode="strict").hits == 3
    (miss,) = cache.verify_model(DENSE.model, dims=dims).misses
    assert miss.signature == "x: float32[?,20]" and "only for other signatures" in miss.reason


def test_the_deploy_check_says_why_and_changes_nothing(model_file, cache_dir):
    def reasons(*arguments, status=1):
        command = ["clusterjit", "cache", "verify", "--model", model_file, "--json", *arguments]
        return [
            miss["reason"]
            for miss in json.loads(run_command(*command, status=status).stdout)["misses"]
        ]

    assert reasons() == ["the cache has no entry for this cluster"]
    assert not cache_dir.exists()
    clusterjit.precompile(model_file, cpu="x86-64-v3")
    assert reasons("--compile-mode", "cache_only", status=0) == []
    for options, reason in [
        ({"cpu": "x86-64-v2"}, "another CPU target ('x86-64-v3"),
        ({"precision": "bf16"}, "other options"),
        ({"cache_prefix": "p"}, "another cache_prefix ('xla_compile_cache')"),
    ]:
        (miss,) = cache.verify_model(model_file, **options).misses
        assert reason in miss.reason
    (entry,) = cache_dir.iterdir()
    entry = as_another_builds(entry, compiler="old")
    text = run_command("clusterjit", "cache", "verify", "--model", model_file, status=1).stdout
    assert "compile 1 executable" in text and "another build" in text
    assert list(cache_dir.iterdir()) == [entry]


def test_precompile_fails_if_it_cannot_store(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    for options, message in [
        ({"cache_dir": tmp_path / "file" / "cache"}, "Not a directory"),
        ({"cache_dir": tmp_path / "open"}, "any user can write"),
        ({"cache_dir": ""}, "cache is off"),
        ({"cache_max_bytes": 100}, "cache_max_bytes"),
    ]:
        with pytest.raises(clusterjit.RunError, match=message):
            clusterjit.precompile(DENSE.model, **options)
    with pytest.raises(clusterjit.OptionError, match="x86-64-v9"):
        clusterjit.precompile(DENSE.model, cpu="x86-64-v2,x86-64-v9")
    with pytest.raises(clusterjit.InputError, match="unknown dimension 'M'"):
        clusterjit.precompile(DENSE.model, dims={"M": 2})
    with pytest.raises(clusterjit.ModelNotFoundError):
        clusterjit.precompile(tmp_path / "none.onnx")


def test_precompile_does_not_open_a_folder_that_has_other_files(tmp_path):
    tmp_path.chmod(0o700)
    (tmp_path / "secret").touch()
    clusterjit.precompile(DENSE.model, cache_dir=tmp_path)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700


def test_cache_only_fails_at_creation_with_the_reason(cache_dir):
    def refuses(reason, **options):
        with pytest.raises(clusterjit.RunError, match=f"cluster_0.*cache_only: .*{reason}"):
            DENSE.open(compile_mode="cache_only", **options)

    refuses("no entry for this cluster")
    refuses("cache is off", cache_dir="")
    clusterjit.precompile(DENSE.model, cpu="x86-64-v3")
    DENSE.run(compile_mode="cache_only")
    refuses("another CPU target", cpu="x86-64-v2")
    (entry,) = cache_dir.iterdir()
    entry = as_another_builds(entry, compiler="old")
    refuses("another build of the compiler")
    (entry,) = clusterjit.precompile(DENSE.model).entries
    os.truncate(entry.path, 500)
    refuses("is damaged")


def test_cache_only_knows_a_static_models_signature_at_creation():
    def model(rows):
        graph = f"(float[{rows},20] x) => (float[{rows},20] y) {{ y = MatMul(x, w) }}"
        return parse(graph, weights={"w": DENSE.weight})

    clusterjit.precompile(model(2))
    clusterjit.InferenceSession(model(2), compile_mode="cache_only").run(None, {"x": random(2, 20)})
    with pytest.raises(clusterjit.RunError, match="only for other signatures"):
        clusterjit.InferenceSession(model(3), compile_mode="cache_only")


def test_a_hot_shape_does_not_move_to_a_lower_level():
    clusterjit.precompile(DENSE.model)
    clusterjit.precompile(DENSE.model, cpu="x86-64-v2", dims={"N": 8})
    session = DENSE.open(compile_mode="cache_only")
    for _ in range(60):
        DENSE.check(session, 8)
        session.wait_for_compiles()
    assert session.stats().clusters[0].symbolic_runs == 60


def test_cache_only_moves_a_hot_named_shape_to_its_own_code():
    clusterjit.precompile(DENSE.model, dims={"N": 8})
    events = Events()
    session = DENSE.open(compile_mode="cache_only", listeners=[events])
    for rows in [5] * 50 + [8] * 50:
        DENSE.check(session, rows)
    session.wait_for_compiles()
    assert [(event.signature, event.used_persistent_cache) for event in events.compilations] == [
        ("x: float32[?,20]", True),
        ("x: float32[8,20]", True),
    ]
