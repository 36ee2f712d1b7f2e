"""Collects the kernel calls of warm runs, and sums them up."""

from __future__ import annotations

import collections
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from clusterjit.errors import RunError
from clusterjit.session import InferenceSession

if TYPE_CHECKING:
    from clusterjit.proto import report_pb2

Calls: TypeAlias = "list[report_pb2.SessionStatistics.KernelCall]"

MAX_RUNS = 20


def record(session: InferenceSession, feeds: Mapping[str, Any], seconds: float) -> Calls:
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
            raise RunError(f"cannot profile a run of {kept} kernel calls or more")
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
