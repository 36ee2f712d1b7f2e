"""Puts the models, options and dimensions that callers give into the library's forms."""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from clusterjit import _native
from clusterjit.errors import InputError, ModelError

if TYPE_CHECKING:
    import onnx

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto"
# Several extents for a name stand for one shape each, in every combination.
Dims: TypeAlias = Mapping[str, int | Iterable[int]]


def resolve_options(options: Mapping[str, object]) -> _native.Options:
    """The defaults, changed by CLUSTERJIT_FLAGS and then by `options`."""
    resolved = _native.Options.from_environment()
    for name, value in options.items():
        resolved.set(name, option_text(value))
    return resolved


def as_text(options: Mapping[str, object]) -> dict[str, str]:
    return {name: option_text(value) for name, value in options.items()}


def option_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)


def checked_extents(dims: Mapping[str, int] | None) -> dict[str, int]:
    extents = {name: operator.index(extent) for name, extent in (dims or {}).items()}
    for name, extent in extents.items():
        if not 0 <= extent < 2**63:
            raise InputError(f"dimension '{name}' cannot be {extent}")
    return extents


def named_shapes(dims: Dims | Iterable[Dims]) -> list[dict[str, int]]:
    if not isinstance(dims, Mapping):
        return [shape for each in dims for shape in named_shapes(each)]
    choices = [e if isinstance(e, Iterable) else [operator.index(e)] for e in dims.values()]
    combinations = itertools.product(*choices) if dims else ()
    return [checked_extents(dict(zip(dims, extents, strict=True))) for extents in combinations]


def model_content(model: ModelSource) -> str | bytes:
    """The path of `model`, or its serialized bytes."""
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(model).__name__}")
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString()
    except (ValueError, EncodeError) as error:
        raise ModelError(f"save a model this large with external data: {error}") from None
