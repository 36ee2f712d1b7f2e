"""Presents kernel calls as a table or a Chrome trace."""

import collections
import os
from typing import Any

from clusterjit._base.tables import CONTRACTIONS
from clusterjit._reports.profile import Calls
from clusterjit.cli import display

NAMES_WIDTH = 36


def _node_names(nodes: list[dict[str, str]]) -> str:
    """As many as fit, contractions first."""
    ordered = sorted(nodes, key=lambda node: not any(op in node["op"] for op in CONTRACTIONS))
    names = list(dict.fromkeys(node["name"] for node in ordered))
    shown = 1
    while shown < len(names) and len(", ".join(names[: shown + 1])) <= NAMES_WIDTH:
        shown += 1
    return ", ".join(names[:shown]) + f" +{len(names) - shown}" * (len(names) > shown)


def _grouped(kernels: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The steps that run the same code, as those of like layers do, become one. Slowest first."""
    steps = collections.defaultdict(list)
    for kernel in kernels:
        is_compiled = kernel["kernel"] not in ("evaluator", "host")
        scope = kernel["cluster"] if is_compiled else kernel["nodes"][0]["op"]
        steps[kernel["kernel"], scope].append(kernel)
    groups = [
        {"kernel": name, "nodes": [node for step in group for node in step["nodes"]]}
        | {key: sum(step[key] for step in group) for key in ("calls", "seconds", "flops", "bytes")}
        for (name, _), group in steps.items()
    ]
    return sorted(groups, key=lambda group: -group["seconds"])


def print_kernels(kernels: list[dict[str, Any]]) -> None:
    total = sum(kernel["seconds"] for kernel in kernels) or 1

    def rate(amount: float, seconds: float) -> str:
        return f"{amount / seconds / 1e9:.1f}" if amount and seconds else "-"

    rows = [
        (
            kernel["kernel"].removeprefix("clusterjit_"),
            f"{kernel['calls']:g}",
            display.duration(kernel["seconds"]),
            f"{kernel['seconds'] / total:.1%}",
            rate(kernel["flops"], kernel["seconds"]),
            rate(kernel["bytes"], kernel["seconds"]),
            _node_names(kernel["nodes"]),
        )
        for kernel in _grouped(kernels)
    ]
    headers = ["Kernel", ">Calls", ">Time", ">Share", ">GFLOP/s", ">GB/s", "Nodes"]
    display.print_table(headers, rows, wrap=False)


def print_scaling(predictions: list[dict[str, Any]]) -> None:
    rows = [
        (
            row["cores"],
            f"{row['speedup']:.1f}×",
            f"{row['speedup'] / row['cores']:.0%}",
            ", ".join(
                f"{limit['kernel'].removeprefix('clusterjit_')} {limit['lost_share']:.0%}"
                for limit in row["limits"]
            ),
        )
        for row in predictions
    ]
    headers = [">Cores", ">Predicted speed-up", ">Efficiency", "Time lost in (a simulation)"]
    display.print_table(headers, rows, wrap=False)


def chrome_trace(calls: Calls) -> dict[str, Any]:
    origin = min((call.start_ns for call in calls), default=0)
    events = [
        {
            "name": call.kernel,
            "cat": call.cluster or "unclustered",
            "ph": "X",
            "ts": (call.start_ns - origin) / 1e3,
            "dur": call.duration_ns / 1e3,
            "pid": os.getpid(),
            "tid": call.thread_id,
            "args": {
                "run": call.run,
                "nodes": [f"{node.name} ({node.op})" for node in call.nodes],
                "threads": call.threads,
                "GFLOP/s": call.flops / max(call.duration_ns, 1),
                "GB/s": call.bytes / max(call.duration_ns, 1),
            },
        }
        for call in calls
    ]
    return {"traceEvents": events, "displayTimeUnit": "ns"}
