"""`clusterjit check`, and the comparison behind it."""

import json

import numpy as np
import onnx
import pytest

import clusterjit
from clusterjit import check
from clusterjit._variants.fixed_draws import with_fixed_draws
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


RANDOM_NODES = {
    "normal": "r = RandomNormal<shape = [5, 4], mean = 3.0>()",
    "uniform": "r = RandomUniform<shape = [5, 4], low = 2.0, high = 4.0>()",
    "normal_like": "r = RandomNormalLike<scale = 2.0>(x)",
    "bernoulli": "p = Sigmoid(x)  r = Bernoulli(p)",
    "multinomial": "m = Multinomial<sample_size = 4>(x)  r = Cast<to = 1>(m)",
    "dropout": 'on = Constant<value = bool {1}>()  r, mask = Dropout(x, "", on)',
    "in_a_branch": """on = Constant<value = bool {1}>()  r = If(on) <
        then_branch = t () => (float[N,4] a) { a = RandomUniformLike(x) },
        else_branch = e () => (float[N,4] b) { b = Neg(x) }>""",
}


@pytest.mark.parametrize("reference", ["evaluator", "onnxruntime"])
@pytest.mark.parametrize("nodes", RANDOM_NODES.values(), ids=RANDOM_NODES.keys())
def test_both_sides_get_the_same_draws(tmp_path, nodes, reference):
    model = parse(
        f"(float[N,4] x) => (float[N,4] y) {{ {nodes}  y = MatMul(r, w) }}",
        weights={"w": random(4, 4)},
    )
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    result = check.check_model(tmp_path / "m.onnx", {"x": random(5, 4)}, reference, float64=True)
    assert result.passed and len(result.random_nodes) == 1
    assert result.outputs[0].float64_error < 1e-6


@pytest.mark.parametrize(
    ("node", "opset", "mean", "deviation"),
    [
        ("y = RandomNormalLike<mean = 3.0, scale = 2.0>(x)", 7, 3, 2),
        ("y = RandomUniformLike<low = 2.0, high = 8.0>(x)", 13, 5, 3**0.5),
        ("y = Bernoulli(x)", 18, 0.5, 0.5),
        ("y = Multinomial<sample_size = 3>(x)", 18, 1 / (1 + np.exp(-0.8)), 0.462),
        ('on = Constant<value = bool {1}>()  y = Dropout(x, "", on)', 18, 0.5, 0.755),
    ],
)
def test_fixed_draws_have_their_ops_distribution(node, opset, mean, deviation):
    model = parse(f"(float[N,2] x) => (y) {{ {node} }}")
    model.opset_import[0].version = opset
    session = clusterjit.InferenceSession(with_fixed_draws(model, 0)[0], auto_jit="off")
    (y,) = session.run(None, {"x": np.tile(np.float32([0.1, 0.9]), (50_000, 1))})
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), rel=0.02)


@pytest.mark.parametrize(("spoiled", "nearer"), [("off", "compiled"), ("on", "reference")])
def test_says_which_side_is_nearer_float64(path, monkeypatch, spoiled, nearer):
    real_run = check._run

    def spoil(session, feeds):
        values = real_run(session, feeds)
        if session.options()["auto_jit"] == spoiled and values["y"].dtype == np.float32:
            values["y"] *= np.float32(1.01)
        return values

    monkeypatch.setattr(check, "_run", spoil)
    result = check.check_model(path, {"x": random(4096)})
    (y,) = result.outputs
    errors = sorted([y.float64_error, y.reference_float64_error])
    assert errors[0] < 1e-6 and errors[1] == pytest.approx(0.01, 1e-3)
    assert result.nearer_float64 == nearer


def test_prints_the_float64_errors(path):
    printed = run_command("clusterjit", "check", path, "--float64").stdout
    assert "Reference from float64" in printed and "Nearer a float64 run: " in printed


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
