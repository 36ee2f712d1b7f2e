"""Reads a model for editing, and walks its graphs."""

import uuid
from collections.abc import Iterator

import onnx
import onnx.inliner

from clusterjit import _native


def read_model(path: str) -> onnx.ModelProto:
    """Its external data stays in its files."""
    with open(path, "rb") as file:
        if file.read(1) == b"\x08":  # The tag of ir_version.
            return onnx.load(path, "protobuf", load_external_data=False)
    return onnx.ModelProto.FromString(_native.read_source(path)[0])


def without_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy."""
    if model.functions:
        return onnx.inliner.inline_local_functions(model)
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Its subgraphs at any depth, then itself. Each may be edited as it comes."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)
    yield graph


def replace_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    holder = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(holder.node)


def unique_name() -> str:
    return uuid.uuid4().hex
