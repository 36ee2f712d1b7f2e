"""clusterjit for PyTorch: a `torch.compile` backend, and an exporter.

compiled = torch.compile(model, backend="clusterjit")
report = clusterjit.torch.export(model, (x,), "model.onnx")
"""

from __future__ import annotations

import os
import pathlib
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from clusterjit._base.optional import require
from clusterjit.errors import ModelError
from clusterjit.optimize import optimize

if TYPE_CHECKING:
    from clusterjit._reports.report import Report

__all__ = ["backend", "export"]


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="clusterjit")` calls with each graph that it captures.

    Args:
        options: any of clusterjit's options, and `listeners`.
        mode: one of Inductor's modes, which makes no difference here.
    """
    _require_exporter("torch.compile's clusterjit backend")
    from clusterjit.torch import _backend

    return _backend.compile_graph(graph, example_inputs, options or {})


def export(
    model: Any, args: Any, path: str | os.PathLike[str], /, **exporter_options: Any
) -> Report:
    """Writes `model` to `path` as an optimised ONNX file, with its workbook beside it.

    Args:
        args: the example inputs, as a tuple or one tensor.
        exporter_options: for `torch.onnx.export`, such as `kwargs` and `dynamic_shapes`.
    """
    torch = _require_exporter("clusterjit.torch.export")
    from clusterjit.torch._translation import quiet_exporter, root_cause

    # The exporter still uses external data for a model that is too large for one file.
    exporter_options = {"verbose": False, "external_data": False, **exporter_options}
    with tempfile.TemporaryDirectory() as folder:
        exported = pathlib.Path(folder) / pathlib.Path(path).name
        try:
            with quiet_exporter():
                torch.onnx.export(model, args, exported, **exporter_options)
        except torch.onnx.OnnxExporterError as error:
            raise ModelError(f"PyTorch cannot export the model: {root_cause(error)}") from error
        return optimize(exported, path).report


def _require_exporter(feature: str) -> Any:
    torch = require("torch", feature)
    require("onnxscript", feature)
    return torch
