"""The sheets of a model's report."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterable
from typing import Any

from clusterjit._base.tables import Cell, Table, histogram_text, kernel_ops_text, ratio
from clusterjit._drawing.graph import remedy_text
from clusterjit._reports.trial_run import TrialRun
from clusterjit._text import wording
from clusterjit.analysis import walk
from clusterjit.proto.analysis_pb2 import Analysis
from clusterjit.proto.optimization_pb2 import OptimizationReport
from clusterjit.proto.xla_activity_pb2 import XlaJitCompilationActivity, XlaOptimizationRemark

_STATS = "pattern added removed time_in iteration instances match_index n_nodes"
_STATS_AGG = "pattern added removed time_in instances"


def _flops(owner: Analysis | Analysis.Node | Analysis.OpTotal | Analysis.Cluster) -> int | None:
    return owner.flops.value if owner.HasField("flops") else None


def _symbolic_flops(owner: Analysis | Analysis.Node | Analysis.OpTotal | Analysis.Cluster) -> Cell:
    return owner.flops.expression if owner.flops.symbolic else _flops(owner)


def _of_messages(columns: str, messages: Iterable[Any]) -> Table:
    return Table(columns, ([getattr(m, name) for name in columns.split()] for m in messages))


def entries(messages: Iterable[OptimizationReport.Entry]) -> dict[str, Cell]:
    return {entry.key: getattr(entry, entry.WhichOneof("value") or "text") for entry in messages}


def optimizer_stats(optimization: OptimizationReport) -> dict[str, Table]:
    return {
        "stats": _of_messages(_STATS, optimization.stats),
        "stats_agg": _of_messages(_STATS_AGG, optimization.stats_agg),
    }


def pass_stats(analysis: Analysis) -> dict[str, Table]:
    """The same sheets for the passes on the way to the compiler, each of which is one sweep."""
    stats = Table(_STATS)
    seen: collections.Counter[str] = collections.Counter()
    for index, step in enumerate(analysis.passes):
        seen[step.name] += 1
        changes = (step.nodes_added, step.nodes_removed)
        stats += Table(
            _STATS,
            [
                (
                    step.name,
                    *changes,
                    step.seconds,
                    seen[step.name],
                    max(changes),
                    index,
                    step.nodes_after,
                )
            ],
        )
    sums = [
        (name, *(sum(r[c] for r in stats if r["pattern"] == name) for c in _STATS_AGG.split()[1:]))
        for name in seen
    ]
    totals = Table(_STATS_AGG, sums)
    totals.sort(key=lambda row: -row["removed"])
    return {"stats": stats, "stats_agg": totals}


def extra(analysis: Analysis) -> dict[str, Cell]:
    model = analysis.model
    values: dict[str, Cell] = {
        "model": model.path or analysis.graph.name,
        "model_name": model_name(analysis),
        "file_nodes": model.file_node_count,
        "nodes": analysis.node_count,
        "clusters": len(analysis.clusters),
        "unclustered_nodes": sum(not node.cluster for node in walk(analysis.graph)),
        "flops": _flops(analysis),
        "symbolic_flops": _symbolic_flops(analysis),
        "nodes_with_unknown_flops": analysis.unknown_flops,
    }
    values |= {f"dim.{dim.name}": dim.example for dim in analysis.dimensions}
    if analysis.unrunnable:
        values["cannot_run"] = analysis.unrunnable
    return values | {"analysis_seconds": analysis.seconds}


def model_name(analysis: Analysis) -> str:
    """As in events."""
    given = analysis.options.get("model_name")
    return given or os.path.basename(analysis.model.path) or analysis.graph.name


def versions_and_options(analysis: Analysis) -> dict[str, Cell]:
    model = analysis.model
    return {
        "clusterjit_version": analysis.library_version,
        "compiler": analysis.compiler_identity,
        "cpu_level": analysis.cpu_level,
        "model_fingerprint": wording.fingerprint(model.fingerprint),
        "producer": f"{model.producer} {model.producer_version}".strip(),
        "ir_version": model.ir_version,
        **{f"opset.{domain or 'ai.onnx'}": v for domain, v in sorted(model.opsets.items())},
        **{f"option.{name}": _number_or_text(v) for name, v in sorted(analysis.options.items())},
    }


def _number_or_text(text: str) -> Cell:
    """A spreadsheet keeps 15 digits."""
    is_number = text.isdecimal() and len(text) <= 15 and str(int(text)) == text
    return int(text) if is_number else text


def node_stats(analysis: Analysis) -> Table:
    rows = ((total.op, total.count, _symbolic_flops(total)) for total in analysis.ops)
    if not analysis.flops.symbolic:
        return Table("op_type count flops", rows)
    values = (_flops(total) for total in analysis.ops)
    return Table(
        "op_type count flops flops_at_dims",
        ((*row, value) for row, value in zip(rows, values, strict=True)),
    )


def symbolic_flops(analysis: Analysis) -> Table:
    return Table(
        "op_type node_name symbolic_flops",
        ((node.op, node.name, _symbolic_flops(node)) for node in walk(analysis.graph)),
    )


def clusters(analysis: Analysis) -> Table:
    def row(cluster: Analysis.Cluster) -> list[Cell]:
        compiled = (
            len({kernel.symbol for kernel in cluster.kernels}),
            sum(not kernel.prologue for kernel in cluster.kernels),
            cluster.code_bytes,
            cluster.compile_seconds,
        )
        return [
            cluster.name,
            len(cluster.node_ids),
            _symbolic_flops(cluster),
            cluster.flop_share,
            *(value if cluster.kernels else None for value in compiled),
            cluster.not_compiled or None,
            histogram_text({total.op: total.count for total in cluster.ops}),
        ]

    return Table(
        "cluster nodes flops flop_share kernels steps code_bytes compile_seconds not_compiled ops",
        map(row, analysis.clusters),
    )


def unclustered(analysis: Analysis) -> Table:
    return Table(
        "node_name op_type reason remedy",
        (
            (node.name, node.op, node.reason, remedy_text(node))
            for node in walk(analysis.graph)
            if not node.cluster
        ),
    )


def compilations(trial: TrialRun) -> Table:
    return Table(
        "cluster source start_seconds compile_seconds kernels code_bytes in_background "
        "reason reason_detail disk_miss_reason signature",
        (
            (
                event.cluster_name,
                "cache" if event.used_persistent_cache else "compiler",
                max(event.context.time_us - event.compile_time_us - trial.start_us, 0) / 1e6,
                event.compile_time_us / 1e6,
                event.kernel_count,
                event.code_bytes,
                event.in_background,
                event.Reason.Name(event.reason),
                event.reason_detail,
                event.disk_miss_reason or None,
                event.signature,
            )
            for event in trial.events
            if isinstance(event, XlaJitCompilationActivity)
        ),
    )


def remarks(analysis: Analysis, trial: TrialRun) -> Table:
    """Those that the run sent, and those that the analysis foresaw."""
    events = [event for event in trial.events if isinstance(event, XlaOptimizationRemark)]
    rows = [
        (e.Warning.Name(e.warning), e.cluster_name, e.node_name, e.op, e.debug_information)
        for e in events
    ]
    sent = {
        (event.Warning.Name(event.warning), name)
        for event in events
        for name in event.node_names or [event.cluster_name]
    }
    for remark in (*analysis.remarks, *analysis.missed_fast_paths):
        if (remark.kind, remark.node_name or remark.cluster) not in sent:
            rows.append((remark.kind, remark.cluster, remark.node_name, remark.op, remark.message))
    return Table("kind cluster node_name op_type message", ([c or None for c in r] for r in rows))


def kernels(timed: list[dict[str, Any]]) -> Table:
    total = sum(kernel["seconds"] for kernel in timed)
    return Table(
        "kernel seconds share gflops_per_second gb_per_second ops nodes cluster step calls "
        "flops bytes",
        (
            (
                kernel["kernel"].removeprefix("clusterjit_"),
                kernel["seconds"],
                ratio(kernel["seconds"], total),
                ratio(kernel["flops"] / 1e9 or None, kernel["seconds"]),
                ratio(kernel["bytes"] / 1e9 or None, kernel["seconds"]),
                kernel_ops_text(node["op"] for node in kernel["nodes"]),
                ", ".join(node["name"] for node in kernel["nodes"]),
                kernel["cluster"] or None,
                kernel["step"],
                round(kernel["calls"]),
                round(kernel["flops"]),
                round(kernel["bytes"]),
            )
            for kernel in timed
        ),
    )
