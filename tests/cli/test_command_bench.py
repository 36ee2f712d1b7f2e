"""`clusterjit bench`. Regressions come from edited baselines, never from the clock."""

import json

import onnx
import pytest

from clusterjit import InputError
from clusterjit._reports import saved_runs
from clusterjit.cli import baseline
from helpers import parse, random, run_command

MODEL = parse(
    """(float[N,64] x) => (float[N,32] y) {
      [project] a = MatMul(x, w)  [squash] b = Tanh(a)  [flip] y = Neg(b)
    }""",
    weights={"w": random(64, 32)},
)


@pytest.fixture
def bench(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")

    def run(arguments, status=0):
        command = f"clusterjit bench model.onnx --seconds 0 --threads 1 --dim N=8 {arguments}"
        return run_command(*command.split(), status=status, cwd=tmp_path)

    return run


def saved_run(**seconds):
    return {"format": "clusterjit-bench", "version": 1, "engines": {"clusterjit": seconds}}


def test_times_both_engines_and_saves_what_it_prints(bench, tmp_path):
    printed = bench("--compare onnxruntime --save run.json").stdout
    run = json.loads((tmp_path / "run.json").read_text())
    assert (run["inputs"], run["threads"]) == ({"x": "float32[8,64]"}, 1)
    ours, theirs = run["engines"]["clusterjit"], run["engines"]["onnxruntime"]
    for engine in (ours, theirs):
        assert engine["calls"] == 5
        assert 0 < engine["p10_seconds"] <= engine["median_seconds"] <= engine["p90_seconds"]
        assert min(engine["cold_start_seconds"], engine["warm_start_seconds"]) > 0
    assert theirs["mismatches"] == {}
    assert f"takes {theirs['median_seconds'] / ours['median_seconds']:.2f} times" in printed


def test_a_lower_precision_shows_its_gain_and_its_cost(bench, tmp_path):
    weights = {"w": random(256, 256)}
    onnx.save(
        parse("(float[N,256] x) => (y) { y = MatMul(x, w) }", weights=weights),
        tmp_path / "model.onnx",
    )
    printed = bench("--no-start --precision int8 --save run.json").stdout
    run = json.loads((tmp_path / "run.json").read_text())
    assert 1e-3 < run["declared"]["errors"]["y"] < 5e-2
    ratio = run["declared"]["median_seconds"] / run["engines"]["clusterjit"]["median_seconds"]
    assert f"declared precision the model takes {ratio:.2f} times" in printed
    assert "declared precision" not in bench("--no-start").stdout


def test_profiles_compiled_and_evaluated_nodes(bench, tmp_path):
    flags = "--no-start --profile --exclude-nodes flip"
    run = json.loads(bench(f"{flags} --trace trace.json --json").stdout)
    by_node = {node["name"]: kernel for kernel in run["kernels"] for node in kernel["nodes"]}
    assert set(by_node) == {"project", "squash", "flip"}
    assert by_node["project"]["flops"] >= 2 * 8 * 64 * 32 and by_node["project"]["bytes"] > 0
    assert by_node["flip"]["kernel"] == "evaluator"
    assert all(kernel["calls"] == 1 for kernel in run["kernels"])
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sorted(e["name"] for e in events) == sorted(k["kernel"] for k in run["kernels"])
    assert sum(e["dur"] for e in events) == pytest.approx(
        sum(kernel["seconds"] for kernel in run["kernels"]) * 1e6
    )
    printed = bench(flags).stdout
    assert "GFLOP/s" in printed and "project" in printed


@pytest.mark.needs("libraries")
def test_times_the_provider(bench, tmp_path):
    printed = bench("--compare provider,onnxruntime --save run.json").stdout
    engines = json.loads((tmp_path / "run.json").read_text())["engines"]
    assert list(engines) == ["clusterjit", "provider", "onnxruntime"]
    assert engines["provider"]["mismatches"] == {} and engines["provider"]["cold_start_seconds"] > 0
    ratio = engines["provider"]["median_seconds"] / engines["clusterjit"]["median_seconds"]
    assert f"ONNX Runtime + provider takes {ratio:.2f} times" in printed


def test_the_profile_groups_repeated_kernels_and_keeps_names_whole(bench, tmp_path):
    scope = "/encoder" * 12
    layers = " ".join(f'["{scope}/{i}"] x{i + 1} = MatMul(x{i}, w{i})' for i in range(6))
    weights = {f"w{i}": random(256, 256, seed=i) for i in range(6)}
    model = parse(f"(float[N,256] x0) => (x6) {{ {layers} }}", weights=weights)
    onnx.save(model, tmp_path / "model.onnx")
    printed = bench("--no-start --profile --save run.json").stdout
    steps = json.loads((tmp_path / "run.json").read_text())["kernels"]
    table = printed.partition("GFLOP/s")[2].partition("\n\n")[0]
    rows = [line.split() for line in table.splitlines()[1:]]
    assert len(rows) == len({step["kernel"] for step in steps}) < len(steps)
    assert sum(int(row[1]) for row in rows) == len(steps)
    assert all(any(cell.startswith(f"{scope}/") for cell in row) for row in rows)


def test_exits_with_1_on_a_regression_and_keeps_the_baseline(bench, tmp_path):
    path = tmp_path / "run.json"
    run = json.loads(bench("--no-start --json").stdout)
    run["engines"]["clusterjit"]["median_seconds"] = 1e-12
    path.write_text(json.dumps(run))
    flags = "--no-start --baseline run.json --save run.json"
    assert "regression" in bench(flags, status=1).stdout
    assert json.loads(path.read_text()) == run
    assert "float32[8,64]" in bench(f"{flags} --dim N=9", status=1).stderr
    assert "regression" not in bench(f"{flags} --threshold 1e30").stdout
    assert json.loads(path.read_text()) != run


@pytest.mark.parametrize(
    "key, before, after, regressed",
    [
        ("median_seconds", 1e-6, 1.09e-6, False),
        ("median_seconds", 1e-6, 1.11e-6, True),
        ("cold_start_seconds", 1, 1.4, False),
        ("cold_start_seconds", 1, 1.6, True),
        ("warm_start_seconds", 0.001, 0.01, False),
    ],
)
def test_thresholds(key, before, after, regressed):
    (change,) = baseline.compare(saved_run(**{key: before}), saved_run(**{key: after}), 10, 50)
    assert change["regressed"] == regressed


@pytest.mark.parametrize(
    "text, message",
    [
        ("{", "not a run"),
        ("[]", "not a run"),
        (json.dumps(saved_run()), "lacks 'median_seconds'"),
        (json.dumps(saved_run(median_seconds=float("nan"))), "median_seconds is nan"),
        (json.dumps(saved_run(median_seconds="1")), "not a run"),
        (json.dumps(saved_run(median_seconds=1) | {"version": 2}), "version 2"),
    ],
)
def test_refuses_a_bad_baseline(tmp_path, text, message):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(InputError, match=message):
        saved_runs.read(tmp_path / "run.json")


@pytest.mark.parametrize(
    "flags, status, message",
    [
        ("--save model.onnx", 2, "would overwrite the model"),
        ("--baseline a.json --trace a.json", 2, "would overwrite a saved run"),
        ("--compare tvm", 2, "'tvm' is not one of"),
        ("--threshold nan", 2, "is not a number"),
        ("--baseline absent.json", 1, "cannot read absent.json"),
        ("--no-start --save absent/run.json", 1, "cannot write absent/run.json"),
    ],
)
def test_bad_arguments(bench, flags, status, message):
    assert message in bench(flags, status).stderr
