"""The benchmark's graphs compile whole and give ONNX Runtime's numbers."""

import json
import pathlib
import sys

import numpy as np
import pytest

from benchmarks import measure, mobilenet, workloads
from helpers import assert_matches_onnxruntime, assert_ran_compiled, random, run_command

ROOT = pathlib.Path(__file__).parent.parent
GRAPHS = {
    name: text
    for suite in workloads.SUITES.values()
    for name, text in workloads.graphs(suite).items()
}


@pytest.mark.parametrize("name", GRAPHS)
def test_workload(name):
    assert_ran_compiled(assert_matches_onnxruntime(*workloads.build(GRAPHS[name]), threads=2))


def test_mobilenet():
    feeds = {"pixel_values": random(1, 3, 224, 224)}
    assert_ran_compiled(assert_matches_onnxruntime(mobilenet.build(), feeds))


def test_benchmark_reports_every_engine(tmp_path):
    arguments = "tiny_mlp --engines clusterjit,onnxruntime --rounds 1 --seconds 0 --start all"
    saved = tmp_path / "run.json"
    process = run_command(
        sys.executable, "-m", "benchmarks", *arguments.split(), "--json", saved, cwd=ROOT
    )
    (row,) = json.loads(saved.read_text())["results"]
    assert set(row["seconds"]) == set(row["start"]) == {"clusterjit", "onnxruntime"}
    assert row["compile_seconds"] > 0
    ratio = row["seconds"]["onnxruntime"] / row["seconds"]["clusterjit"]
    assert f"{ratio:.2f}×" in process.stdout


@pytest.mark.parametrize("wrong", [[1, 2.001], [1, np.nan], [[1, 2]]])
def test_benchmark_refuses_a_wrong_output(wrong):
    with pytest.raises(ValueError, match="an output"):
        measure.check_outputs([np.array(wrong)], [np.array([1.0, 2.0])], 1e-4)
