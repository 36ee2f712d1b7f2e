"""What the package does with onnx, under the oldest release that it supports and the newest."""

import os

import pytest

import newest_onnx
from helpers import run_python

pytestmark = pytest.mark.needs("onnx")

EVERY_USE = """
import pathlib, sys
import numpy as np, onnx, onnx.parser
import clusterjit
from clusterjit.cli import tensor_files

folder, x = pathlib.Path(sys.argv[1]), np.float32([[1, -2], [3, 4]])
model = onnx.parser.parse_model(
    f'<ir_version: {onnx.IR_VERSION}, opset_import: ["" : {onnx.defs.onnx_opset_version()}]>'
    "g (float[2,2] x) => (float[2,2] y) <float[2] w = {2, 3}> { i = Identity(x) y = Mul(i, w) }"
)
options = clusterjit.SessionOptions()
options.add_initializer("w", clusterjit.OrtValue.ortvalue_from_numpy(np.float32([5, 7])))
session = clusterjit.InferenceSession(model, options)
assert np.array_equal(session.run(None, {"x": x})[0], x * [5, 7])

smaller = clusterjit.optimize(model).model
onnx.checker.check_model(smaller, full_check=True)
assert len(smaller.graph.node) == 1
assert np.array_equal(clusterjit.backend.run_model(smaller, [x])[0], x * [2, 3])

gemm = onnx.helper.make_node("Gemm", ["a", "b"], ["y"])
assert np.array_equal(clusterjit.backend.run_node(gemm, [x, x])[0], x @ x)
plan = clusterjit.einsum_plan("ij,jk", x, x).to_onnx(onnx.defs.onnx_opset_version())
onnx.checker.check_model(plan, full_check=True)

onnx.save_tensor(onnx.numpy_helper.from_array(x), folder / "x.pb")
assert np.array_equal(tensor_files.read_value(folder / "x.pb", None), x)
print(onnx.__version__)
"""


@pytest.mark.parametrize(
    ("release", "environment"), [("1.22", os.environ.copy), ("1.24", newest_onnx.environment)]
)
def test_every_use_of_onnx(release, environment, tmp_path):
    assert run_python(EVERY_USE, tmp_path, env=environment()).stdout.startswith(release)


def test_optimized_cases_are_valid_in_the_newest_release():
    source = """if True:
        import pathlib, sys
        import onnx
        from clusterjit._base.rewriting import rewrite
        for path in pathlib.Path(sys.argv[1]).glob("*/model.onnx"):
            if onnx.load(path).ir_version > 13 or "attention" in path.parent.name:
                print(path.parent.name, flush=True)
                onnx.checker.check_model(rewrite(path, None, decompose_einsum=True)[0])"""
    process = run_python(source, newest_onnx.FOLDER / "cases/node", env=newest_onnx.environment())
    assert "test_swiglu" in process.stdout.split()
