"""Presents a session's events and its clustering report."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import TYPE_CHECKING

import clusterjit
from clusterjit._base.messages import as_json as as_json
from clusterjit.cli.display import count, duration, print_line, print_table
from clusterjit.listeners import Event

if TYPE_CHECKING:
    from clusterjit.proto import report_pb2, xla_activity_pb2

BAR_WIDTH = 30
MAX_NAMED_NODES = 3


def print_clusters(summary: xla_activity_pb2.XlaAutoClusteringSummary) -> None:
    total = summary.clustered_node_count + summary.unclustered_node_count
    print_line(
        f"{count(summary.file_node_count, 'node')} in the file, {total} after simplification: "
        f"{summary.clustered_node_count} in {count(len(summary.clusters), 'cluster')}, "
        f"{summary.unclustered_node_count} left out"
    )
    rows = []
    for cluster in summary.clusters:
        commonest = sorted(cluster.op_histogram, key=lambda entry: -entry.count)[:5]
        ops = ", ".join(f"{entry.count} {entry.op}" for entry in commonest)
        rows.append((cluster.name, cluster.size, ops))
    print_table(["Cluster", ">Nodes", "Commonest ops"], rows)


def print_histogram(summary: xla_activity_pb2.XlaAutoClusteringSummary) -> None:
    clustered: collections.Counter[str] = collections.Counter()
    for cluster in summary.clusters:
        clustered.update({entry.op: entry.count for entry in cluster.op_histogram})
    left_out = collections.Counter({e.op: e.count for e in summary.unclustered_op_histogram})
    totals = clustered + left_out
    per_mark = -(-max(totals.values(), default=1) // BAR_WIDTH)

    def bar(op: str) -> str:
        return "#" * -(-clustered[op] // per_mark) + "." * -(-left_out[op] // per_mark)

    rows = [(op, clustered[op], left_out[op], bar(op)) for op, _ in totals.most_common()]
    print_table(["Op", ">Clustered", ">Left out", ""], rows)


def print_reasons(report: report_pb2.ClusteringReport) -> None:
    groups = collections.defaultdict(list)
    for entry in report.unclustered:
        groups[entry.node.op, entry.reason].append(entry.node.name)
    rows = []
    for (op, reason), names in groups.items():
        others = len(names) - MAX_NAMED_NODES
        nodes = ", ".join(names[:MAX_NAMED_NODES]) + (f" and {others} more" if others > 0 else "")
        rows.append((nodes, op, reason))
    print_table(["Left out", "Op", "Reason"], rows)


def print_events(events: Iterable[Event]) -> None:
    compilations, remarks = [], []
    for event in events:
        if isinstance(event, clusterjit.XlaJitCompilationActivity):
            what = "cache hit" if event.used_persistent_cache else "compiled"
            took = duration(event.compile_time_us / 1e6)
            why = event.reason_detail or event.Reason.Name(event.reason).lower().replace("_", " ")
            why += f"; {event.disk_miss_reason}" if event.disk_miss_reason else ""
            compilations.append(
                (what, event.cluster_name, took, event.kernel_count, event.signature, why)
            )
        elif isinstance(event, clusterjit.XlaOptimizationRemark):
            remarks.append((event.Warning.Name(event.warning), event.debug_information))
    print_table(["Event", "Cluster", ">Time", ">Kernels", "Signature", "Why"], compilations)
    print_table(["Remark", "Detail"], remarks)
