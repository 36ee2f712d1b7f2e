"""The benchmark's graphs compile whole and give ONNX Runtime's numbers."""

import pytest

from benchmarks import mobilenet, workloads
from helpers import assert_matches_onnxruntime, assert_ran_compiled, random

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
