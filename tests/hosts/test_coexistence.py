"""clusterjit in one process with libraries that have their own LLVM, protobuf, Abseil or ONNX."""

import pytest

from helpers import parse, run_python

pytestmark = pytest.mark.needs("frameworks", "libraries")

MODEL = parse("(float[N] x) => (float[N] y) { t = Tanh(x)  y = Mul(t, x) }")

# Imports the libraries in turn, before NumPy can load anything, and then uses each twice.
SCRIPT = """
import sys

names = sys.argv[2].split()
for name in names:
    __import__(name)
import numpy as np

model, x = bytes.fromhex(sys.argv[1]), np.linspace(-2, 2, 37, dtype=np.float32)

def use_clusterjit():
    import clusterjit
    events = []
    session = clusterjit.InferenceSession(model, cache_dir="", listeners=[events.append])
    (y,) = session.run(None, {"x": x})
    assert events[-1].kernel_count > 0
    return y

def use_onnx():
    import onnx
    onnx.checker.check_model(model, full_check=True)
    return np.tanh(x) * x

def use_onnxruntime():
    import onnxruntime
    return onnxruntime.InferenceSession(model).run(None, {"x": x})[0]

def use_provider():
    import clusterjit.ort
    return clusterjit.ort.InferenceSession(model, cache_dir="").run(None, {"x": x})[0]

def use_torch():
    import torch
    return torch.tanh(torch.from_numpy(x)).numpy() * x

def use_jax():
    import jax
    return jax.jit(lambda v: jax.numpy.tanh(v) * v)(x)

for name in [*names, "provider", *names]:
    np.testing.assert_allclose(globals()["use_" + name](), np.tanh(x) * x, rtol=1e-5, atol=1e-6)
"""


# Between them, each library comes both before and after each other one.
@pytest.mark.parametrize(
    "order", ["clusterjit onnx onnxruntime jax torch", "torch jax onnxruntime onnx clusterjit"]
)
def test_any_order_of_imports(order):
    run_python(SCRIPT, MODEL.SerializeToString().hex(), order)
