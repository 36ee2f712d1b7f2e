"""clusterjit-run."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from helpers import assert_close, parse, random, run_command

pytestmark = pytest.mark.needs("commands")

A, B = random(2, 3), random(2, 3, seed=1)


@pytest.fixture
def run(tmp_path):
    graph = "(float[N,3] a, float[N,3] b) => (float[N,3] y) { d = Sub(a, b) y = Relu(d) }"
    onnx.save(parse(graph), tmp_path / "m.onnx")
    (tmp_path / "set").mkdir()
    for name, value in (("input_0", A), ("input_1", B), ("output_0", np.maximum(A - B, 0))):
        onnx.save_tensor(numpy_helper.from_array(value), tmp_path / "set" / f"{name}.pb")
    return lambda *arguments, status=0: run_command(
        "clusterjit-run", *arguments, status=status, cwd=tmp_path
    )


def test_prints_the_activity_and_hits_the_cache_next_time(run):
    first = run("m.onnx", "--dim", "N=4").stdout
    assert "1 Relu, 1 Sub" in first and "compiled " in first and "y: float32[4,3]" in first
    second = run("--dim", "N=4", "m.onnx").stdout
    assert "cache hit" in second and second.splitlines()[-1] == first.splitlines()[-1]
    assert run("m.onnx", "--dim", "N=4", "--seed", "1").stdout.splitlines()[-1] not in first


def test_reads_and_writes_tensors(run, tmp_path):
    inputs = ["--input", "b=set/input_0.pb", "--input", "a=set/input_1.pb"]
    run("m.onnx", *inputs, "--output-dir", "out")
    tensor = onnx.load_tensor(tmp_path / "out" / "output_0.pb")
    assert tensor.name == "y"
    assert_close(numpy_helper.to_array(tensor), np.maximum(B - A, 0))


def test_checks_a_data_set(run, tmp_path):
    assert "matches the data set" in run("m.onnx", "--data-set", "set").stdout
    onnx.save_tensor(numpy_helper.from_array(A), tmp_path / "set" / "output_0.pb")
    assert "output 'y': element" in run("m.onnx", "--data-set", "set", status=1).stderr


def test_takes_options_and_prints_json(run):
    output = run("m.onnx", "--json", "--auto-jit=off", "--check-numerics").stdout
    options = json.loads(output)["XlaAutoClusteringActivity"]["options"]
    assert (options["auto_jit"], options["check_numerics"]) == ("off", "true")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("absent.onnx", 1, "absent.onnx"),
        ("m.onnx --input c=set/input_0.pb", 1, "unknown input 'c'"),
        ("m.onnx --input a=m.onnx", 1, "m.onnx"),
        ("m.onnx --data-set nowhere", 1, "nowhere/input_0.pb"),
        ("m.onnx --dim M=2", 1, "did you mean 'N'"),
        ("", 2, "model is required"),
        ("m.onnx --dim N", 2, "NAME=N"),
        ("m.onnx --treads 2", 2, "did you mean '--threads'"),
        ("m.onnx --compile-mode lazy", 2, "compile_mode"),
    ],
)
def test_errors_are_one_line(run, arguments, status, message):
    (line,) = run(*arguments.split(), status=status).stderr.splitlines()
    assert message in line
