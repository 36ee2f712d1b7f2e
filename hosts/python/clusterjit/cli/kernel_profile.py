"""Collects the kernel calls of warm runs, and presents them as a table or a Chrome trace."""

from __future__ import annotations

import collections
import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import clusterjit
from clusterjit.cli import display

if TYPE_CHECKING:
    from clusterjit.proto import report_pb2

Calls: TypeAlias = "list[report_pb2.SessionStatistics.KernelCall]"

MAX_RUNS = 20
NAMES_WIDTH = 36
CONTRACTIONS = ("MatMul", "Gemm", "Conv", "Einsum", "Attention")


def record(session: clusterjit.InferenceSession, feeds: Mapping[str, Any], seconds: float) -> Calls:
    """The calls of whole runs after a warm-up. `session` has the `profile` option."""
    session.warmup(feeds)
    first = session.stats().runs + 1
    deadline = time.perf_counter() + seconds
    for _ in range(MAX_RUNS):
        session.run(None, feeds)
        if time.perf_counter() >= deadline:
            break
    statistics = session.stats()
    if statistics.dropped_kernel_calls:  # The oldest run that is left may have lost its start.
        first = max(first, statistics.kernel_calls[0].run + 1)
        if first > statistics.runs:
            kept = len(statistics.kernel_calls)
            raise clusterjit.RunError(f"cannot profile a run of {kept} kernel calls or more")
    return [call for call in statistics.kernel_calls if call.run >= first]


def summarize(calls: Calls) -> list[dict[str, Any]]:
    """Each step's means for one run, the slowest first."""
    runs = len({call.run for call in calls})
    steps = collections.defaultdict(list)
    for call in calls:
        nodes = tuple((node.name, node.op) for node in call.nodes)
        steps[call.cluster, call.step, call.kernel, nodes].append(call)
    kernels: list[dict[str, Any]] = [
        {
            "cluster": cluster,
            "step": step,
            "kernel": kernel,
            "nodes": [{"name": name, "op": op} for name, op in nodes],
            "calls": len(group) / runs,
            "seconds": sum(call.duration_ns for call in group) / 1e9 / runs,
            "flops": sum(call.flops for call in group) / runs,
            "bytes": sum(call.bytes for call in group) / runs,
        }
        for (cluster, step, kernel, nodes), group in steps.items()
    ]
    return sorted(kernels, key=lambda kernel: -kernel["seconds"])


def _node_names(nodes: list[dict[str, str]]) -> str:
    """As many as fit, contractions first."""
    ordered = sorted(nodes, key=lambda node: not any(op in node["op"] for op in CONTRACTIONS))
    names = [node["name"] for node in ordered]
    shown = 1
    while shown < len(names) and len(", ".join(names[: shown + 1])) <= NAMES_WIDTH:
        shown += 1
    return ", ".join(names[:shown]) + f" +{len(names) - shown}" * (len(names) > shown)


def print_kernels(kernels: list[dict[str, Any]]) -> None:
    total = sum(kernel["seconds"] for kernel in kernels) or 1

    def rate(amount: float, seconds: float) -> str:
        return f"{amount / seconds / 1e9:.1f}" if amount and seconds else "-"

    rows = [
        (
            kernel["kernel"].removeprefix("clusterjit_"),
            display.duration(kernel["seconds"]),
            f"{kernel['seconds'] / total:.1%}",
            rate(kernel["flops"], kernel["seconds"]),
            rate(kernel["bytes"], kernel["seconds"]),
            _node_names(kernel["nodes"]),
        )
        for kernel in kernels
    ]
    display.print_table(["Kernel", ">Time", ">Share", ">GFLOP/s", ">GB/s", "Nodes"], rows)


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
