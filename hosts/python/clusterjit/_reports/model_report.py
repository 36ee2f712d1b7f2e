"""Gathers all that is known about a model into a report."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from clusterjit._base import log
from clusterjit._base.outputs import checked_output, paths_among
from clusterjit._base.tables import Cell, Table
from clusterjit._reports import model_tables, roofs
from clusterjit._reports.report import SUFFIXES, Report
from clusterjit._reports.trial_run import Inputs, TrialRun, named_extents
from clusterjit.analysis import analyze
from clusterjit.errors import Error, InputError, ModelError, OptionError, RunError
from clusterjit.proto.analysis_pb2 import Analysis
from clusterjit.proto.optimization_pb2 import OptimizationReport
from clusterjit.session import ModelSource, resolve_options


def _assemble(
    analysis: Analysis,
    stats: dict[str, Table],
    trial: TrialRun,
    extra: Mapping[str, Cell],
    build_stats: Mapping[str, Cell],
) -> Report:
    entries = (
        model_tables.extra(analysis) | dict(extra) | model_tables.versions_and_options(analysis)
    )
    tables = stats | {"extra": Table.of_entries(entries)}
    if build_stats:
        tables["build_stats"] = Table.of_entries(build_stats)
    tables |= {
        "node_stats": model_tables.node_stats(analysis),
        "symbolic_flops": model_tables.symbolic_flops(analysis),
        "clusters": model_tables.clusters(analysis),
        "unclustered": model_tables.unclustered(analysis),
        "compilations": model_tables.compilations(trial),
        "remarks": model_tables.remarks(analysis, trial),
    }
    if trial.kernels is not None:
        tables["kernels"] = model_tables.kernels(trial.kernels)
    path = analysis.model.path
    title = model_tables.model_name(analysis) or "model"
    return Report(title, tables, analysis, [path] if path else [])


def optimized_report(model: ModelSource, optimization: OptimizationReport) -> Report:
    """For the result of `optimize`. Nothing is compiled or run."""
    return _assemble(
        analyze(model, kernels=False),
        model_tables.optimizer_stats(optimization),
        TrialRun(),
        model_tables.entries(optimization.extra),
        model_tables.entries(optimization.build_stats),
    )


def report(
    model: ModelSource,
    output: str | os.PathLike[str] | None = None,
    *,
    inputs: Inputs = None,
    dims: Mapping[str, int] | None = None,
    run: bool = True,
    **options: Any,
) -> Report:
    """Analyses a model and runs it once. A model that cannot run gets the rest of its report.

    Args:
        model: a path, a serialized model or a ModelProto.
        output: a workbook (.xlsx) or a page (.html) to write.
        inputs: for the run, by name. The others are drawn at random.
        dims: the extents of named dimensions that `inputs` do not set. The default is 1.
        run: if false, nothing runs, and there are no compile events.
        options: any of clusterjit's options. With `profile=True`, the kernels are timed.
    """
    if output is not None:
        checked_output(output, SUFFIXES, paths_among(model))
    resolved = resolve_options(options)
    profile = resolved.get("profile") == "true"
    if not run and (profile or inputs):
        raise OptionError(f"{'a profile needs' if profile else 'inputs need'} a run")
    trial = TrialRun()
    extents = dict(dims or {})
    extra: dict[str, Cell] = {}
    failure: Error | None = None
    try:
        if run:
            with trial.open(model, options) as session:
                given = (inputs(session) if callable(inputs) else inputs) or {}
                extents = named_extents(session, given) | extents
                trial.run(session, session.complete_inputs(given, dims))
    except (ModelError, InputError, RunError) as error:
        if profile or inputs:
            raise
        failure = error
    # This raises the errors that are not the run's alone: a bad file, or a bad name in `dims`.
    analysis = analyze(model, dims=extents, **options)
    if failure:
        log.warn(f"the report has no whole run: {failure}")
        extra["cannot_run"] = str(failure)
    extra |= trial.timings
    if profile:
        extra |= roofs.measure(int(resolved.get("threads")), resolved.get("cpu"))
    result = _assemble(analysis, model_tables.pass_stats(analysis), trial, extra, {})
    if output is not None:
        result.save(output)
    return result
