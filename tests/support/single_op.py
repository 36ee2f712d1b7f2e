"""Checks a model of one node against a reference, on the evaluator and as compiled code."""

import numpy as np
import onnx
import onnx.reference
import pytest
from onnx import helper, numpy_helper

import clusterjit
from helpers import assert_close, assert_ran_compiled, onnxruntime_session

MODES = [{"auto_jit": "off"}, {"compile_mode": "strict"}, {"compile_mode": "dynamic"}]
HOST_OPS = {op.name for op in clusterjit.supported_ops() if not op.compiled}


class Op:
    """A node and its inputs. An input is None if omitted, and an initializer if in `weights`.

    Extents are dynamic, but for the inputs in `fixed`. `on_host` says that an op which is usually
    compiled needs its host kernel here.
    """

    def __init__(
        self,
        op,
        *inputs,
        opset=22,
        outputs=1,
        weights=(),
        fixed=(),
        domain="",
        on_host=False,
        **attributes,
    ):
        names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
        arrays = {name: np.asarray(v) for name, v in zip(names, inputs, strict=True) if name}
        initializers = [numpy_helper.from_array(arrays.pop(f"x{i}"), f"x{i}") for i in weights]
        declared = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(value.dtype),
                value.shape
                if names.index(name) in fixed
                else [f"{name}_{axis}" for axis in range(value.ndim)],
            )
            for name, value in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=f"y{i}") for i in range(outputs)]
        node = helper.make_node(
            op, names, [r.name for r in results], "tested", domain=domain, **attributes
        )
        graph = helper.make_graph([node], "g", declared, results, initializers)
        imports = [helper.make_opsetid(*pair) for pair in {"": 22, domain: opset}.items()]
        self.model = helper.make_model(graph, ir_version=10, opset_imports=imports)
        self.feeds = arrays
        has_strings = any(value.dtype == object for value in arrays.values())
        self.compiles = not (on_host or has_strings or op in HOST_OPS)

    def __repr__(self):
        return self.model.graph.node[0].op_type

    def run(self, **options):
        return clusterjit.InferenceSession(self.model, **options).run(None, self.feeds)

    def gives(self, *want, tolerance=1e-5):
        for options in MODES:
            session = clusterjit.InferenceSession(self.model, cache_dir="", **options)
            assert_close(session.run(None, self.feeds), list(map(np.asarray, want)), tolerance)
            if self.compiles and "compile_mode" in options:
                assert_ran_compiled(session)

    def matches_onnxruntime(self, tolerance=1e-5):
        self.gives(*onnxruntime_session(self.model).run(None, self.feeds), tolerance=tolerance)

    def matches_reference(self, tolerance=1e-5):
        """For what ONNX Runtime lacks: compares with ONNX's own Python implementation."""
        want = onnx.reference.ReferenceEvaluator(self.model).run(None, self.feeds)
        self.gives(*want, tolerance=tolerance)

    def fails(self, message):
        for options in MODES:
            with pytest.raises(clusterjit.Error, match="'tested'") as error:
                self.run(cache_dir="", **options)
            assert message in str(error.value)


def integers(low, high, *shape, dtype=np.int64):
    """Uniform in [low, high)."""
    return np.random.default_rng([high - low, *shape]).integers(low, high, shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def strings(*values):
    return np.array(values, object)
