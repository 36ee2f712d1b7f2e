"""`clusterjit check`, and the comparison behind it."""

import json

import numpy as np
import onnx
import pytest

from clusterjit import check
from helpers import parse, random, run_command

# Only Erf is approximated, so with no tolerance it is the first node to differ.
MODEL = parse(
    """(float[4096] x) => (float[4096] y) {
      [shift] a = Add(x, w)  [curve] b = Erf(a)  [flip] c = Neg(b)  [twice] y = Add(c, c)
    }""",
    weights={"w": random(4096)},
)
NAN, INF = np.nan, np.inf


@pytest.fixture
def path(tmp_path):
    copy = onnx.ModelProto.FromString(MODEL.SerializeToString())
    onnx.save(copy, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("reference", ["evaluator", "onnxruntime"])
def test_passes_or_names_the_first_node_that_differs(path, reference):
    command = ["clusterjit", "check", path, "--reference", reference]
    result = json.loads(run_command(*command, "--json").stdout)
    assert result["passed"] and result["compiled_clusters"] == 1
    assert 0 < result["outputs"][0]["error"] < 1e-6
    failed = run_command(*command, "--tolerance", "0", status=1)
    assert "The first node that differs is 'curve' (Erf)" in failed.stdout


def test_checks_compiled_code_in_async_mode(path):
    result = check.check_model(path, {"x": random(4096)}, tolerance=0, compile_mode="async")
    assert result.first_difference.node == "curve"


def test_finds_a_fault_that_needs_fusion(path, monkeypatch):
    real_run = check._run

    def miscompile(session, feeds):
        values = real_run(session, feeds)
        clustered = {node.name for c in session.clustering().clusters for node in c.nodes}
        if {"curve", "flip"} <= clustered and "b" not in values:
            values["y"] += 1
        return values

    monkeypatch.setattr(check, "_run", miscompile)
    culprit = check.check_model(path, {"x": random(4096)}).first_difference
    assert culprit.node == "flip" and "clustering_fuel=3" in culprit.detail


@pytest.mark.parametrize(
    ("got", "want", "mismatch"),
    [
        (np.array([100, 0.001]), np.array([100.0, 0]), None),
        (np.array([NAN, INF, 1]), np.array([NAN, INF, 1]), None),
        (np.zeros(0), np.zeros(0), None),
        (np.array([100, 0.1]), np.array([100.0, 0]), "at [1] it is 0.1, not 0.0"),
        (np.array([1, NAN]), np.array([1.0, 1]), "it is nan"),
        (np.array([-INF, 2]), np.array([INF, 1]), "2 of 2 values differ"),
        (np.array(2**60 + 1), np.array(2**60), "1 of 1 values differ"),
        (np.array(["a"], object), np.array(["b"], object), "it is a, not b"),
        (np.zeros(2), np.zeros((1, 2)), "is float64[2], not float64[1,2]"),
        ([np.ones(1), np.ones(1)], [np.ones(1), np.zeros(1)], "element 1"),
        ([{1: 0.5}], [{2: 0.5}], "has other keys"),
        (None, np.ones(1), "is none"),
    ],
)
def test_compare(got, want, mismatch):
    found = check.compare("y", got, want).mismatch
    assert found is None if mismatch is None else mismatch in found
