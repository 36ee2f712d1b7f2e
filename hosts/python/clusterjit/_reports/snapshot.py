"""One side of a comparison, from a model or from a saved benchmark run."""

from __future__ import annotations

import dataclasses
import os
import pathlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from clusterjit._base.tables import Cell
from clusterjit._reports import model_tables, saved_runs
from clusterjit._reports.trial_run import TrialRun
from clusterjit.analysis import analyze, walk
from clusterjit.errors import InputError
from clusterjit.session import ModelSource, resolve_options

_RUN_MEASURES = (*saved_runs.MEASURES, "p10_seconds", "p90_seconds", "peak_bytes")
_HEAD_BYTES = 256


@dataclasses.dataclass(eq=False)
class Node:
    name: str
    op: str
    cluster: str = ""
    reason: str = ""  # Why it is in none.
    output: str = ""  # Saved runs do not have it.
    flops: int | None = None


class Kernel(NamedTuple):
    nodes: frozenset[Node]
    seconds: float | None


@dataclasses.dataclass
class Snapshot:
    settings: dict[str, Cell]
    measures: dict[str, Cell]
    nodes: list[Node] | None  # None if the run did not record them.
    kernels: list[Kernel] | None


def _timed_kernels(timed: list[dict[str, Any]], nodes: list[Node]) -> list[Kernel]:
    """Adds the nodes that `nodes` lacks."""
    known = {(node.name, node.op): node for node in nodes}
    kernels = []
    for kernel in timed:
        keys = [(str(node["name"]), str(node["op"])) for node in kernel["nodes"]]
        for key in keys:
            if key not in known:
                known[key] = Node(*key, cluster=str(kernel["cluster"]))
                nodes.append(known[key])
        kernels.append(Kernel(frozenset(known[key] for key in keys), _amount(kernel["seconds"])))
    return kernels


def _amount(value: Any) -> float:
    if not isinstance(value, int | float) or not 0 <= value < 1e300:
        raise ValueError(f"{value!r} is not an amount")
    return value


def of_model(model: ModelSource, dims: Mapping[str, int], options: Mapping[str, Any]) -> Snapshot:
    """Ignores those of `dims` that the model lacks, since they may be the other model's."""
    own = {dim.name for dim in analyze(model, kernels=False, **options).dimensions}
    dims = {name: extent for name, extent in dims.items() if name in own}
    analysis = analyze(model, dims=dims, **options)
    by_id = {
        node.id: Node(
            node.name,
            node.op,
            node.cluster,
            node.reason,
            next((value.name for value in node.outputs), ""),
            node.flops.value if node.HasField("flops") else None,
        )
        for node in walk(analysis.graph)
    }
    nodes = list(by_id.values())
    steps = [k for cluster in analysis.clusters for k in cluster.kernels if not k.prologue]
    kernels = [Kernel(frozenset(by_id[i] for i in step.node_ids), None) for step in steps]
    if resolve_options(options).get("profile") == "true":
        trial = TrialRun()
        with trial.open(model, options) as session:
            trial.run(session, session.complete_inputs(dims=dims))
        kernels = _timed_kernels(trial.kernels or [], nodes)
    settings = model_tables.versions_and_options(analysis)
    settings |= {f"input.{v.name}": v.type for v in analysis.graph.inputs if not v.bytes}
    settings |= {f"output.{v.name}": v.type for v in analysis.graph.outputs}
    settings |= {f"dim.{dim.name}": dim.example for dim in analysis.dimensions}
    settings["cannot_run"] = analysis.unrunnable or None
    measures: dict[str, Cell] = {
        "file_nodes": analysis.model.file_node_count,
        "flops": analysis.flops.value,
        "bytes_moved": sum(step.bytes for step in steps),
    }
    return Snapshot(settings, measures, nodes, kernels)


def _of_run(run: saved_runs.Run) -> Snapshot:
    engines = run["engines"]
    settings = {key: run.get(key) for key in ("model", "cpu", "threads", "compiler")}
    settings |= {f"{name}_version": engine.get("version") for name, engine in engines.items()}
    for prefix in ("input", "option"):
        settings |= {f"{prefix}.{name}": v for name, v in run.get(f"{prefix}s", {}).items()}
    ours = engines["clusterjit"]
    clustering = run.get("clustering", {})
    nodes = [
        Node(str(node["name"]), str(node["op"]), str(cluster["name"]))
        for cluster in clustering.get("clusters", [])
        for node in cluster["nodes"]
    ] + [
        Node(str(entry["node"]["name"]), str(entry["node"]["op"]), reason=str(entry["reason"]))
        for entry in clustering.get("unclustered", [])
    ]
    kernels = _timed_kernels(run["kernels"], nodes) if "kernels" in run else None
    return Snapshot(
        {key: v if isinstance(v, int | None) else str(v) for key, v in settings.items()},
        {key: _amount(ours[key]) for key in _RUN_MEASURES if key in ours},
        nodes if clustering or kernels else None,
        kernels,
    )


def of_saved_run(path: pathlib.Path) -> Snapshot:
    run = saved_runs.read(path)
    try:
        return _of_run(run)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a run that --save wrote: {cause}") from None


def is_saved_run(source: object) -> bool:
    """By its contents, since a model may be JSON too. An unreadable file counts as a model."""
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return False
    try:
        with open(source, "rb") as file:
            head = file.read(_HEAD_BYTES)
            is_json = head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
            return is_json and f'"{saved_runs.FORMAT}"'.encode() in head + file.read()
    except OSError:
        return False
