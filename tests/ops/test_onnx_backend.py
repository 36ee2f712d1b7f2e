"""ONNX's conformance cases, compiled and on the evaluator, at the tolerances that they give."""

from pathlib import Path

import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import clusterjit
from conformance import CASES, EXCEPTIONS, NODE_CASES, assert_similar, load_values
from helpers import Events
from single_op import HOST_OPS

pytestmark = pytest.mark.needs("onnx")

LIGHT_MODELS = {case.name: case for case in load_model_tests(kind="real")}
MODES = {"compiled": {}, "evaluated": {"auto_jit": "off"}}


# Why a node of any other op may stay out of the clusters.
EXCUSES = ("works on strings", "works on a sequence", "only compute shapes")


@pytest.fixture
def cache_dir():
    """Spares these many cases a folder each: they turn the disk cache off."""


def assert_compiled_where_possible(session, events):
    ran = [cluster for cluster in session.stats().clusters if cluster.runs > 0]
    assert {cluster.name for cluster in ran} == {e.cluster_name for e in events.compilations}
    assert not any(cluster.evaluator_runs for cluster in ran)
    # All the clusters may lie in a branch that was not taken.
    branches = any(left_out.node.op == "If" for left_out in session.clustering().unclustered)
    assert ran or branches or not events.clusterings[0].summary.clusters
    for left_out in session.clustering().unclustered:
        op, reason = left_out.node.op, left_out.reason
        trains = op == "Dropout" and "needs its host kernel" in reason
        assert op in HOST_OPS or trains or any(excuse in reason for excuse in EXCUSES), left_out


def check(case, path, data_sets, mode):
    events = Events()
    prepared = clusterjit.backend.prepare(
        path, cache_dir="", threads=1, listeners=[events], **MODES[mode]
    )
    assert data_sets
    for inputs, outputs in data_sets:
        assert_similar(prepared.run(inputs), outputs, case)
    if mode == "compiled":
        assert_compiled_where_possible(prepared.session, events)
    else:
        assert not events.compilations


def test_nearly_all_cases_are_expected_to_pass():
    assert (len(NODE_CASES), len(CASES)) == (2228, 2368)
    assert EXCEPTIONS.keys() <= CASES.keys()
    assert sum(case.name not in EXCEPTIONS for case in NODE_CASES) >= 0.975 * len(NODE_CASES)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=EXCEPTIONS.get(n, ())) for n in sorted(CASES)]
)
def test_case(name, mode):
    path = Path(CASES[name].model_dir, "model.onnx")
    graph = onnx.load(path).graph
    data_sets = [
        (load_values(folder, "input", graph.input), load_values(folder, "output", graph.output))
        for folder in sorted(path.parent.glob("test_data_set_*"))
    ]
    check(CASES[name], path, data_sets, mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", sorted(LIGHT_MODELS))
def test_light_model(name, mode):
    case = LIGHT_MODELS[name]
    path = Path(onnx.__file__).parent.parent / case.url
    graph = onnx.load(path).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [
        Runner.generate_dummy_data(info, seed=0, name=case.model_name, random=False)
        for info in graph.input
        if info.name not in weights
    ]
    check(
        case, path, [(inputs, load_values(path.parent, f"{path.stem}_output", graph.output))], mode
    )
