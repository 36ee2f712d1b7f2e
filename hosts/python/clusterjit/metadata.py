"""What a session says about its model, in ONNX Runtime's terms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from clusterjit import _native

_RENAMED_TYPES = {
    None: "undefined",
    "float32": "float",
    "float64": "double",
    "float8_e8m0fnu": "float8e8m0",
    "float4_e2m1fn": "float4e2m1",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
}


class NodeArg(NamedTuple):
    """An input or output. An extent is a number, a name, or None if the model gives neither."""

    name: str
    type: str  # For example "tensor(float)" or "seq(map(int64,tensor(float)))".
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Node(NamedTuple):
    """A node of the main graph, before simplification."""

    name: str
    op: str
    outputs: list[str]


def onnx_name(dtype: str | None) -> str:
    return _RENAMED_TYPES.get(dtype) or str(dtype).replace("_", "")


def node_arg(description: _native.ValueDescription, dims: Mapping[str, int]) -> NodeArg:
    """`dims` gives extents to report in place of names."""
    name, kind, is_optional, dtype, key_dtype, shape = description
    text = f"tensor({onnx_name(dtype)})"
    if key_dtype is not None:
        text = f"map({onnx_name(key_dtype)},{text})"
    if kind == "sequence":
        text = f"seq({text})"
    if is_optional:
        text = f"optional({text})"
    extents = [dims.get(dim, dim) if isinstance(dim, str) else dim for dim in shape or ()]
    return NodeArg(name, text, extents if kind == "tensor" else [])


def describe_value(value: Any) -> str:
    """The type of an input's or output's value, such as "float32[2,3]" or "sequence of 4"."""
    if value is None:
        return "none"
    if isinstance(value, list | dict):
        return f"{'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    dtype = "string" if value.dtype.kind in "OUS" else value.dtype.name
    return f"{dtype}[{','.join(map(str, value.shape))}]"
