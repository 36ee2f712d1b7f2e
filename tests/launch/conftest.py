import pathlib
import shutil
import sys

import onnx
import pytest

from environments import python_with
from helpers import parse, random


@pytest.fixture(scope="session")
def python_without_onnxruntime(tmp_path_factory):
    return python_with(tmp_path_factory.mktemp("venv"), onnxruntime=False)


@pytest.fixture(params=["installed", "absent"])
def python(request, python_without_onnxruntime):
    """With ONNX Runtime, and without."""
    return sys.executable if request.param == "installed" else python_without_onnxruntime


@pytest.fixture(autouse=True)
def application(tmp_path, monkeypatch):
    """The current folder holds the application and its models, and one that clusterjit refuses."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(pathlib.Path(__file__).with_name("application.py"), tmp_path)
    text = "(float[N,8] x) => (float[N,4] y) { p = MatMul(x, w) y = Tanh(p) }"
    onnx.save(parse(text, weights={"w": random(8, 4)}), "encoder.onnx")
    head = parse("(float[N,4] x) => (float[N,4] y) { y = Softmax(x) }")
    head.graph.name = "scores"
    onnx.save(head, "head.onnx")
    text = """(float[4,4] x) => (float[4,4] y) {
        p = MatMul(x, x) t = Tanh(p) y = com.microsoft.SampleOp(t) }"""
    onnx.save(parse(text, domains={"com.microsoft": 1}), "refused.onnx")
