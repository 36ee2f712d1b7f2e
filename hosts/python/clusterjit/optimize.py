"""Simplifies a model into standard ONNX that any runtime loads."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from clusterjit._base.arguments import ModelSource
from clusterjit._base.optional import require
from clusterjit._base.rewriting import rewrite
from clusterjit.errors import OptionError

if TYPE_CHECKING:
    import onnx

    from clusterjit._reports.report import Report
    from clusterjit.proto.optimization_pb2 import OptimizationReport


class OptimizedModel(NamedTuple):
    model: onnx.ModelProto
    report: Report


def optimize(
    model: ModelSource,
    output: str | os.PathLike[str] | None = None,
    *,
    opset: int | None = None,
    disable: Iterable[str] = (),
    only: Iterable[str] | None = None,
    decompose_einsum: bool = False,
    decompose_contrib: bool = False,
    trust_dim_names: bool = True,
    external_data: bool | None = None,
    workbook: bool = True,
) -> OptimizedModel:
    """Folds constants and applies rewrite patterns until none applies.

    Args:
        model: a path, a serialized model or a ModelProto, which is left as it is.
        output: a file to write the result to. It may be the input.
        opset: the version of the default domain to convert to, before the patterns run.
        disable, only: names of patterns to leave out, or to run alone.
        decompose_einsum: spell out each Einsum as plain ops.
        decompose_contrib: spell out ONNX Runtime's own ops as standard ones. A node that has to
            stay is named in a warning.
        trust_dim_names: take dimensions of the inputs that share a name to be equal.
        external_data: whether `output` keeps its weights in a second file. By default it does if
            the input does, or if it is too large for one.
        workbook: write the report beside `output`, with the suffix .xlsx.
    """
    onnx = require("onnx", "clusterjit.optimize")
    sheets = _workbook_path(model, output) if workbook else None
    result, optimization = rewrite(
        model,
        output,
        opset=opset,
        disable=disable,
        only=only,
        decompose_einsum=decompose_einsum,
        decompose_contrib=decompose_contrib,
        trust_dim_names=trust_dim_names,
        external_data=external_data,
    )
    report = _report(result, optimization)
    if sheets:
        report.save(sheets)
    if isinstance(result, bytes):
        return OptimizedModel(onnx.ModelProto.FromString(result), report)
    return OptimizedModel(onnx.load(result, format="protobuf"), report)


def optimization_report(model: ModelSource) -> OptimizationReport:
    """What `optimize` would do by default. Nothing is exported."""
    return rewrite(model, None, report_only=True)[1]


def _workbook_path(
    model: ModelSource, output: str | os.PathLike[str] | None
) -> pathlib.Path | None:
    """None if there is no file to lie beside. It fails now if saving is sure to fail later."""
    path = pathlib.Path(os.fsdecode(output or ""))
    if not path.name or (os.path.exists(path) and not os.path.isfile(path)):
        return None
    sheets = path.with_suffix(".xlsx")
    models = [path, model] if isinstance(model, str | os.PathLike) else [path]
    if os.path.realpath(sheets) in map(os.path.realpath, models):
        raise OptionError(f"the workbook would replace the model {sheets}")
    require("xlsxwriter", "the workbook", "XlsxWriter")
    return sheets


def _report(result: str | bytes, optimization: OptimizationReport) -> Report:
    from clusterjit._reports.model_report import optimized_report

    return optimized_report(result, optimization)
