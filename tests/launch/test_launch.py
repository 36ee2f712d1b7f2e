"""`clusterjit launch`, on a small application."""

import json
import os
import pathlib
import re
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import assert_close, parse, run_command

pytestmark = pytest.mark.needs("libraries")

RUN = """
import sys, numpy as np, onnxruntime as ort
session = ort.InferenceSession(sys.argv[1])
shape = [n if isinstance(n, int) else 2 for n in session.get_inputs()[0].shape]
x = np.random.default_rng(0).standard_normal(shape, np.float32)
for _ in range(int(sys.argv[2])):
    (y,) = session.run(None, {"x": x})
print(y.tolist(), flush=True)
"""


def launch(*arguments, python=sys.executable, **keywords):
    return run_command(python, "-m", "clusterjit", "launch", *arguments, **keywords)


def summary(*arguments, **keywords):
    """By model, and the finished process."""
    process = launch("--summary-file", "summary.json", *arguments, **keywords)
    models = json.loads(pathlib.Path("summary.json").read_text())["models"]
    return {row["model"]: row for row in models}, process


def script(text, name="script.py"):
    pathlib.Path(name).write_text(text)
    return name


def arrays(process):
    return [np.array(value) for value in json.loads(process.stdout)]


def test_an_application_and_its_workers_give_onnxruntimes_results(python):
    models, process = summary("application.py", "--workers", python=python)
    assert_close(
        arrays(process), arrays(run_command(sys.executable, "application.py", "--workers"))
    )
    counts = {name: (row["engine"], row["sessions"], row["runs"]) for name, row in models.items()}
    assert counts == {"encoder.onnx": ("clusterjit", 5, 8), "scores": ("clusterjit", 1, 4)}
    assert all(row["compiles"] > 0 and row["seconds"] > 0 for row in models.values())


def test_the_environment_without_onnxruntime_lacks_it(python_without_onnxruntime):
    process = run_command(python_without_onnxruntime, "application.py", status=1)
    assert "No module named 'onnxruntime'" in process.stderr


def test_the_summary_of_a_second_start_has_hits_and_no_compiles():
    launch("--compile-mode", "strict", "-m", "application")
    process = launch("--summary", "--compile-mode", "strict", "-m", "application")
    assert re.search(r"Runs +Time +Compiles +Compiling +Cache hits +Engine +Model", process.stderr)
    assert re.search(r"\n +4 +[\d.]+ .?s +0 +- +3 +clusterjit +encoder.onnx\n", process.stderr)


def test_hits_on_what_the_process_has_just_written_do_not_count():
    text = "import application as a; a.encode(2); a.encode(2)"
    row = summary("--compile-mode", "strict", script(text))[0]["encoder.onnx"]
    assert (row["sessions"], row["compiles"], row["cache_hits"]) == (2, 1, 0)


def test_the_log_names_the_models_and_builds_a_cache_that_serves_the_application(python):
    application = "application.py", "--workers"
    first = launch("--activity-log", "log.jsonl", *application, python=python)
    names = {row["model_name"] for row in clusterjit.summarize_logs(["log.jsonl"])["models"]}
    assert names == {"encoder.onnx", "scores"}
    serve = "--cache-dir", "shipped", "--compile-mode", "cache_only", *application
    assert "cache_only" in launch(*serve, python=python, status=1).stderr
    for model in ("encoder.onnx", "head.onnx"):
        run_command("clusterjit", "precompile", model, "--from-log", "log.jsonl", *serve[:2])
    models, second = summary(*serve, python=python)
    assert_close(arrays(second), arrays(first))
    assert [(row["compiles"], row["cache_hits"] > 0) for row in models.values()] == [(0, True)] * 2


def test_compare_samples_requests_and_leaves_the_count_of_runs():
    models, process = summary("--compare", script(RUN), "encoder.onnx", 20)
    row = models["encoder.onnx"]
    assert (row["runs"], row["samples"], row["differing_samples"]) == (20, 8, 0)
    assert row["speedup"] == row["onnxruntime_seconds"] / row["sample_seconds"]
    assert row["largest_difference"] < 1e-5
    assert "as fast as in ONNX Runtime. The results that were compared agree." in process.stderr


def test_compare_reports_a_difference():
    """ONNX Runtime wraps this cast, and clusterjit saturates."""
    text = "(float[9] x) => (float[9] y) { m = Mul(x, k) b = Cast<to=3>(m) y = Cast<to=1>(b) }"
    onnx.save(parse(text, weights={"k": np.float32(1000)}), "cast.onnx")
    models, process = summary("--compare", script(RUN), "cast.onnx", 2)
    assert models["cast.onnx"]["differing_samples"] == 2
    assert models["cast.onnx"]["largest_difference"] > 0.5
    assert "2 of 2 samples differ; output 'y'" in process.stderr


def test_compare_says_that_an_output_is_random():
    onnx.save(parse("(float[9] x) => (float[9] y) { y = RandomNormalLike(x) }"), "noise.onnx")
    row = summary("--compare", script(RUN), "noise.onnx", 1)[0]["noise.onnx"]
    assert row["notes"] == ["output 'y' is random, so it is not compared"]
    assert row["largest_difference"] is None and row["speedup"] > 0


def test_the_application_goes_on_if_onnxruntime_cannot_run_its_model():
    text = "(float[9] x) => (double[9] y) { d = Cast<to=11>(x) y = Acosh(d) }"
    onnx.save(parse(text), "double.onnx")
    row = summary("--compare", script(RUN), "double.onnx", 3)[0]["double.onnx"]
    assert (row["runs"], row["samples"]) == (3, 0)
    assert row["notes"][0].startswith("the comparison stopped: [ONNXRuntimeError]")


def test_compare_needs_onnxruntime(python_without_onnxruntime):
    process = launch("--compare", "application.py", python=python_without_onnxruntime, status=1)
    assert "pip install onnxruntime" in process.stderr and not process.stdout


def test_a_refused_model_goes_to_the_provider_with_a_remark():
    arguments = script(RUN), "refused.onnx", 3
    models, process = summary("--compare", "--activity-log", "log.jsonl", *arguments)
    assert_close(arrays(process), arrays(run_command(sys.executable, *arguments)))
    row = models["refused.onnx"]
    assert (row["engine"], row["runs"], row["compiles"], row["samples"]) == ("provider", 3, 1, 3)
    remark = "'refused.onnx' runs in ONNX Runtime, with clusterjit's provider"
    assert remark in process.stderr and "SampleOp" in row["notes"][0]
    events = map(json.loads, pathlib.Path("log.jsonl").read_text().splitlines())
    (sent,) = (event["XlaOptimizationRemark"] for event in events if remark in str(event))
    assert "refused.onnx" in sent["context"].values()


def test_without_onnxruntime_a_refused_model_is_an_error(python_without_onnxruntime):
    process = launch(script(RUN), "refused.onnx", 1, python=python_without_onnxruntime, status=1)
    assert "UnsupportedError" in process.stderr and "SampleOp" in process.stderr


def test_errors_are_of_the_classes_that_onnxruntime_raises(python):
    onnx.save(parse("(float[N] x, float[M] z) => (float[N] y) { y = Add(x, z) }"), "add.onnx")
    pathlib.Path("junk.onnx").write_bytes(b"\xff" * 9)
    text = """
import builtins, pickle, sys, numpy as np, onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as errors
session, x = ort.InferenceSession("add.onnx"), np.ones(3, np.float32)
calls = [
    lambda: ort.InferenceSession("missing.onnx"),
    lambda: ort.InferenceSession("junk.onnx"),
    lambda: session.run(None, {"x": x}),
    lambda: session.run(None, {"x": x, "z": x.astype(np.int8)}),
    lambda: session.run(["nothing"], {"x": x, "z": x}),
    lambda: session.run(None, {"x": x, "z": x[:2]}),
]
for call, name in zip(calls, sys.argv[1:] or [None] * 6):
    try:
        call()
    except Exception as error:
        print(name or type(error).__name__)
        if name:
            kind = getattr(errors, name, None) or getattr(builtins, name)
            assert isinstance(pickle.loads(pickle.dumps(error)), kind), name
"""
    names = run_command(sys.executable, script(text)).stdout.split()
    assert len(names) == 6
    assert launch(script(text), *names, python=python).stdout.split() == names


@pytest.mark.parametrize("options", [[], ["--summary"]])
def test_the_program_has_its_own_arguments_input_and_status(options):
    text = "import sys; print(__name__, sys.argv, input(), 'numpy' in sys.modules); sys.exit(7)"
    arguments = [script(text), "--summary", "-m", "--", "--help", "--threads"]
    process = launch(*options, *arguments, input="typed\n", status=7)
    assert process.stdout == f"__main__ {arguments} typed False\n"
    assert ("opened no session" in process.stderr) == bool(options)


def test_a_command_on_the_path_is_launched(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    script(f'#!/bin/sh\nexec "{sys.executable}" application.py', "bin/serve")
    os.chmod("bin/serve", 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert summary("serve")[0]["scores"]["runs"] == 4


def test_a_program_that_is_terminated_has_a_summary():
    name = script(RUN + "sys.stdin.read()")
    command = [sys.executable, "-m", "clusterjit", "launch", "--summary", name, "head.onnx", "6"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        process.stdout.readline()
        process.terminate()
        assert re.search(r"\n +6 .* head.onnx\n", process.stderr.read())
    assert process.returncode == 128 + signal.SIGTERM


def test_the_programs_own_sitecustomize_runs_and_paths_survive_chdir(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    script("print('customised')", "site/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/site:{os.environ['PYTHONPATH']}")
    name = script("import os; os.chdir('site')" + RUN)
    process = launch("--activity-log", "log.jsonl", name, "../head.onnx", 1)
    assert process.stdout.count("customised") == 2  # In the command, and in the program.
    assert "XlaJitCompilationActivity" in (tmp_path / "log.jsonl").read_text()


def test_a_subprocess_that_lacks_clusterjit_keeps_onnxruntime():
    text = """
import os, subprocess, sys
os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].split(":")[0]
subprocess.run([sys.executable, "application.py"], check=True)
"""
    models, process = summary(script(text))
    assert models == {} and "keeps ONNX Runtime: No module named 'clusterjit'" in process.stderr


def test_clusterjits_own_comparisons_are_not_with_itself(python):
    check = ["-m", "clusterjit", "check", "head.onnx", "--reference", "onnxruntime"]
    models, process = summary(*check, python=python, status=int(python != sys.executable))
    assert models == {}
    assert ("ONNX Runtime is not installed" in process.stderr) == (python != sys.executable)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "launch needs a script"),
        (["missing.py"], 1, "cannot launch 'missing.py'"),
        (["--thread=2", "application.py"], 2, "threads"),
        (["--threads", "many", "application.py"], 2, "'threads'"),
        (["--summary-file", "no/s.json", "application.py"], 1, "cannot write no/s.json"),
    ],
)
def test_bad_usage_starts_nothing(arguments, status, message):
    process = launch(*arguments, status=status)
    assert message in process.stderr and not process.stdout
