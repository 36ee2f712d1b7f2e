"""ONNX's backend interface, for its test runner: `onnx.backend.test.BackendTest(backend)`.

Keyword arguments are those of `InferenceSession`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from clusterjit.errors import InputError, ModelError, OptionError
from clusterjit.session import InferenceSession, ModelSource


class PreparedModel(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [
            value.name for value in session.get_inputs() + session.get_overridable_initializers()
        ]
        self._outputs = base.namedtupledict("Outputs", [v.name for v in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the order of the model's inputs, or its only input."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self._input_names):
                raise InputError(f"got {len(values)} inputs for {self._input_names}")
            inputs = dict(zip(self._input_names, values, strict=False))
        return self._outputs(*self.session.run(None, inputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: ModelSource, device: str = "CPU", **kwargs: Any) -> PreparedModel:
    if not supports_device(device):
        raise OptionError(f"device '{device}' is not supported: clusterjit runs on the CPU")
    # ONNX's runner passes a case's tolerances along with the backend's own arguments.
    options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
    return PreparedModel(InferenceSession(model, **options))


def is_compatible(model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
    """Always true on the CPU, so that a model that cannot run is an error that says why."""
    return supports_device(device)


def run_model(
    model: ModelSource, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Runs one node on tensors, given in the order of its inputs."""
    names = [name for name in node.input if name]
    if len(inputs) != len(names):
        raise InputError(f"got {len(inputs)} inputs for {names}")
    feeds = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True)}
    graph = helper.make_graph(
        [node],
        node.op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for name, v in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    if not onnx.defs.has(node.op_type, node.domain):
        raise ModelError(f"ONNX has no op '{node.op_type}' in domain '{node.domain}'")
    version = opset_version or onnx.defs.get_schema(node.op_type, node.domain).since_version
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
    return run_model(onnx.shape_inference.infer_shapes(model), feeds, device, **kwargs)
