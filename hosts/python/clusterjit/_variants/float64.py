"""Makes a model compute in float64 whatever it computes in narrower floats."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from clusterjit._variants.graphs import graphs_in, replace_nodes, unique_name, without_functions

_NARROW = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type")


def _widen_type(declared: onnx.TypeProto) -> None:
    if declared.HasField("sequence_type"):
        _widen_type(declared.sequence_type.elem_type)
    elif declared.HasField("optional_type"):
        _widen_type(declared.optional_type.elem_type)
    elif declared.tensor_type.elem_type in _NARROW:
        declared.tensor_type.elem_type = TensorProto.DOUBLE


def _cast_into(name: str) -> onnx.NodeProto:
    """Its input is new."""
    return helper.make_node("Cast", [unique_name()], [name], to=TensorProto.DOUBLE)


def _makes_narrow_constant(node: onnx.NodeProto) -> bool:
    if node.op_type not in ("Constant", "ConstantOfShape"):
        return False
    return all(
        entry.name.startswith("value_float")
        or entry.t.data_type in _NARROW
        or entry.sparse_tensor.values.data_type in _NARROW
        for entry in node.attribute
    )


def _widen_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_widen_value(element) for element in value]
    is_narrow = isinstance(value, np.ndarray) and value.dtype.name in (
        "float32",
        "float16",
        "bfloat16",
    )
    return value.astype(np.float64) if is_narrow else value


def in_float64(
    model: onnx.ModelProto, feeds: Mapping[str, Any]
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """A copy, and its inputs. Weights are cast as it runs, so external data stays as it is."""
    model = without_functions(model)
    for graph in graphs_in(model.graph):
        del graph.value_info[:]
        nodes = []
        for tensor in [t for t in graph.initializer if t.data_type in _NARROW]:
            declared = [value for value in graph.input if value.name == tensor.name]
            if declared and tensor.name in feeds:
                graph.initializer.remove(tensor)
                continue
            for value in declared:
                graph.input.remove(value)
            nodes.append(_cast_into(tensor.name))
            tensor.name = nodes[-1].input[0]
        for value in (*graph.input, *graph.output):
            _widen_type(value.type)
        for node in graph.node:
            nodes.append(node)
            for entry in node.attribute:
                if entry.name in _TYPE_ATTRIBUTES and entry.i in _NARROW:
                    entry.i = TensorProto.DOUBLE
            if _makes_narrow_constant(node):
                nodes.append(_cast_into(node.output[0]))
                node.output[0] = nodes[-1].input[0]
        replace_nodes(graph, nodes)
    return model, {name: _widen_value(value) for name, value in feeds.items()}
