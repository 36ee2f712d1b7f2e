"""Calls the library's ONNX-to-ONNX optimiser."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from clusterjit import _native
from clusterjit._base.arguments import ModelSource, model_content

if TYPE_CHECKING:
    from clusterjit.proto.optimization_pb2 import OptimizationReport


def rewrite(
    model: ModelSource,
    output: str | os.PathLike[str] | None,
    *,
    opset: int | None = None,
    disable: Iterable[str] = (),
    only: Iterable[str] | None = None,
    decompose_einsum: bool = False,
    decompose_contrib: bool = False,
    **flags: bool | None,
) -> tuple[str | bytes, OptimizationReport]:
    """The result, as the path to read it from or else as bytes, and what was done."""
    from clusterjit.proto.optimization_pb2 import OptimizationReport

    path = None if output is None else os.fsdecode(output)
    optional = {"decompose-einsum": decompose_einsum, "decompose-contrib": decompose_contrib}
    settings: dict[str, Any] = {
        "output": path,
        # Whatever is out of range stays so, and fits a C int.
        "opset": None if opset is None else max(0, min(operator.index(opset), 2**16)),
        "disable": _names(disable),
        "only": None if only is None else _names(only),
        "enable": [name for name, is_wanted in optional.items() if is_wanted],
        **{name: bool(flag) for name, flag in flags.items() if flag is not None},
    }
    content, report = _native.optimize(model_content(model), settings)
    result = os.path.realpath(path) if path and not content else content
    return result, OptimizationReport.FromString(report)


def _names(names: Iterable[str]) -> list[str]:
    items = [names] if isinstance(names, str) else names
    return [name.strip() for item in items for name in item.split(",") if name.strip()]
