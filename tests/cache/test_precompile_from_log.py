"""Caches that are built from the activity logs of real runs."""

import json
import pathlib

import numpy as np
import onnx
import pytest

import clusterjit
from clusterjit import cache
from helpers import Events, assert_close, parse, random, run_command

# Its second cluster's shapes depend on data, and random inputs never take its first branch.
BRANCHES = parse(
    """(float[?,4] x, int64 rate) => (float[?,?] y) <int64 usual = {16000}> {
        scaled = MatMul(x, w)  found = NonZero(scaled)  many = Cast<to = 1>(found)
        is_usual = Equal(rate, usual)
        y = If(is_usual) <then_branch = t () => (float[?,?] a) { a = Sqrt(many) },
                          else_branch = e () => (float[?,?] b) { b = Neg(many) }> }""",
    weights={"w": random(4, 8)},
)
# The values of both `shape` and `scales` decide its code.
RESIZED = parse(
    """(float[N] x, int64[4] shape, float[4] scales) => (float[?,?,?,?] y) {
        image = Reshape(x, shape)  y = Resize(image, "", scales) }"""
)
OLD_LOG = pathlib.Path(__file__).parents[1] / "stored/v1/activity.jsonl"
OLD_MODEL = parse("(float[N] x) => (int64[1,?] y) { t = Neg(x) y = NonZero(t) }")


def branch_runs():
    return [{"x": random(rows, 4), "rate": np.array(16000)} for rows in (3, 3, 7, 1, 12)]


def resized_runs():
    return [
        {"x": random(h * w), "shape": np.int64([1, 1, h, w]), "scales": np.float32([1, 1, s, 2])}
        for h, w, s in [(2, 3, 1.7), (4, 5, 1.7), (4, 5, 1 / 3)]
    ]


def serve(model, runs, **options):
    with clusterjit.InferenceSession(model, **options) as session:
        results = [session.run(None, feeds) for feeds in runs]
        session.wait_for_compiles()
    return results


def assert_served(model, runs, wanted, **options):
    for got, want in zip(
        serve(model, runs, compile_mode="cache_only", **options), wanted, strict=True
    ):
        assert_close(got, want)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "activity.jsonl"


@pytest.mark.parametrize("mode", ["auto", "strict", "dynamic"])
def test_serves_the_runs_of_each_model_in_a_log(log, tmp_path, mode):
    traffic = {"branches": (BRANCHES, branch_runs()), "resized": (RESIZED, resized_runs())}
    for name, (model, _) in traffic.items():
        onnx.save(model, tmp_path / name)
    options = {"activity_log": log, "cache_dir": "", "compile_mode": mode}
    results = {name: serve(tmp_path / name, runs, **options) for name, (_, runs) in traffic.items()}

    for name, (_, runs) in traffic.items():
        arguments = [tmp_path / name, "--from-log", log]
        verify = ["clusterjit", "cache", "verify", "--model", *arguments]
        run_command(*verify, status=1)
        built = json.loads(run_command("clusterjit", "precompile", *arguments, "--json").stdout)
        assert [gap["reason"] for gap in built["gaps"]] == [
            "no run reached it; give inputs that do"
        ] * (name == "branches")
        run_command(*verify)
        assert_served(tmp_path / name, runs, results[name])


def test_builds_just_what_was_logged_even_if_it_was_only_loaded(log, tmp_path):
    first = {"cache_dir": tmp_path / "first"}
    serve(RESIZED, resized_runs(), **first)
    events = Events()
    results = serve(RESIZED, resized_runs(), activity_log=log, listeners=[events], **first)
    assert all(event.used_persistent_cache for event in events.compilations)
    entries = clusterjit.precompile(RESIZED, from_log=[log, log], cpu="x86-64-v2").entries
    assert [entry.signature for entry in entries] == [e.signature for e in events.compilations]
    assert_served(RESIZED, resized_runs(), results)


def test_covers_the_shapes_that_async_evaluated(log):
    runs = [{"x": random(size)} for size in (3, 5, 6)]
    results = serve(OLD_MODEL, runs, activity_log=log, cache_dir="", compile_mode="async")
    clusterjit.precompile(OLD_MODEL, from_log=log)
    assert_served(OLD_MODEL, runs, results)


@pytest.mark.parametrize("rotated", [False, True])
def test_takes_each_sessions_options(log, tmp_path, rotated):
    choices = [{"max_cluster_size": 1, "disable": "vectors"}, {}]
    runs = resized_runs()[:1]
    results = [serve(RESIZED, runs, activity_log=log, cache_dir="", **each) for each in choices]
    files = [log]
    if rotated:  # The newer file comes first, and lacks the first session's start.
        start, *rest = log.read_text().splitlines(keepends=True)
        log.write_text("".join(rest))
        files.append(tmp_path / "older")
        files[1].write_text(start)
    assert not clusterjit.precompile(RESIZED, from_log=files).gaps
    for options, wanted in zip(choices, results, strict=True):
        assert_served(RESIZED, runs, wanted, **options)


def test_a_session_that_never_ran_can_still_be_opened(log):
    serve(OLD_MODEL, [], activity_log=log)
    assert not clusterjit.precompile(OLD_MODEL, from_log=log).gaps
    assert serve(OLD_MODEL, [{"x": random(9)}], compile_mode="cache_only")[0][0].shape == (1, 9)


@pytest.mark.parametrize("mixed", [False, True])
def test_takes_the_log_of_release_0_1(log, mixed):
    log.write_text(OLD_LOG.read_text())
    if mixed:
        serve(OLD_MODEL, [{"x": random(8)}], activity_log=log, cache_dir="", compile_mode="strict")
    result = clusterjit.precompile(OLD_MODEL, from_log=log)
    wanted = {"x: float32[3]", "x: float32[?]"} | ({"x: float32[8]"} if mixed else set())
    assert {entry.signature for entry in result.entries} == wanted
    (gap,) = result.gaps
    assert gap.signature == "x: float32[?]" and "common shapes stand in" in gap.reason
    runs = [{"x": random(size)} for size in (3, 5)]
    assert_served(OLD_MODEL, runs, serve(OLD_MODEL, runs, auto_jit="off"))


def test_names_the_models_of_a_log_that_lacks_this_one(log):
    serve(OLD_MODEL, [], activity_log=log, model_name="other")
    with pytest.raises(clusterjit.InputError, match=r"activity.jsonl is of this.*other \(\w{16}\)"):
        clusterjit.precompile(RESIZED, from_log=log)
    with pytest.raises(clusterjit.InputError, match="cannot read absent"):
        clusterjit.precompile(RESIZED, from_log="absent")


@pytest.mark.parametrize(
    ("position", "change", "reason"),
    [
        (0, {"dtype": "real"}, "'real' is not a type"),
        (0, {"shape": [-4]}, "input 'x'"),
        (0, {"shape": [2**62, 2**62]}, "input 'x'"),
        (0, {"shape": [7]}, "Reshape"),
        (0, {"name": "z"}, "does not describe its input 'x'"),
        (1, {"elements": "AA=="}, "lacks its elements"),
        (1, {"shape": [2**40]}, "lacks its elements"),
    ],
)
def test_an_event_that_makes_no_sense_is_a_gap(log, position, change, reason):
    serve(RESIZED, resized_runs()[:1], activity_log=log, cache_dir="", compile_mode="strict")
    start, event = map(json.loads, log.read_text().splitlines())
    event["XlaJitCompilationActivity"]["arguments"][position] |= change
    log.write_text(f"{json.dumps(start)}\n{json.dumps(event)}\n")
    assert reason in clusterjit.precompile(RESIZED, from_log=log).gaps[0].reason


def test_says_that_a_megamorphic_cluster_has_unlogged_runs(log):
    feeds = resized_runs()[0]
    runs = [feeds | {"scales": np.float32([1, 1, 1, 1 + i / 4])} for i in range(14)]
    serve(RESIZED, runs, activity_log=log)
    (gap,) = cache.verify_model(RESIZED, from_log=log).unchecked
    assert "the log may lack some of its runs" in gap.reason
