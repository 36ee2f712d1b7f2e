"""Follows one node of a file to the pass that removed it, or to its cluster and kernels."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from clusterjit._text import explanation, wording
from clusterjit._text.wording import count, op_name, paragraph, scaled, share, wrapped
from clusterjit.analysis import walk
from clusterjit.errors import InputError

if TYPE_CHECKING:
    from clusterjit.proto.analysis_pb2 import Analysis

_LABEL_WIDTH = 12


class Story(NamedTuple):
    node: Analysis.Node
    kernels: list[Analysis.Kernel]
    refused_merges: list[Analysis.RefusedMerge]
    remarks: list[Analysis.Remark]
    missed_fast_paths: list[Analysis.Remark]


def find(analysis: Analysis, name: str) -> list[Story]:
    """Of the nodes with that name, which need not be unique, or else with an output of that name."""
    added = [node for node in walk(analysis.graph) if node.added_by]
    nodes = [*walk(analysis.file_graph), *analysis.absorbed_nodes, *added]
    found = [node for node in nodes if node.name == name] or [
        node for node in nodes if name and any(value.name == name for value in node.outputs)
    ]
    if not found:
        names = [node.name for node in nodes]
        near = [other for other in names if name and name in other]
        near = near or difflib.get_close_matches(name, names, n=1)
        hint = f"did you mean '{near[0]}'?" if near else "`clusterjit show` lists them"
        raise InputError(f"the model has no node '{name}'; {hint}")
    return [
        Story(
            node,
            [k for cluster in analysis.clusters for k in cluster.kernels if node.id in k.node_ids],
            [m for m in analysis.refused_merges if node.id in (m.producer_id, m.consumer_id)],
            [remark for remark in analysis.remarks if remark.node_id == node.id],
            [remark for remark in analysis.missed_fast_paths if remark.node_id == node.id],
        )
        for node in found
    ]


def lines(analysis: Analysis, stories: list[Story]) -> Iterator[str]:
    nodes = {node.id: node for node in walk(analysis.graph)}
    for position, story in enumerate(stories):
        if position:
            yield ""
        yield from _description(analysis, story.node)
        yield from _fate(analysis, story, nodes)
        for remark in story.remarks:
            yield from _field("Remark", f"{remark.kind}: {remark.message}")
        for remark in story.missed_fast_paths:
            yield from _field("Nearly", remark.message)
        if story.refused_merges:
            yield "  Kept apart"
            yield from ("  " + line for line in explanation.refusals(story.refused_merges, nodes))


def _field(label: str, text: str) -> list[str]:
    return paragraph(text, 2, f"{label:<{_LABEL_WIDTH}}")


def _listed(label: str, items: list[str]) -> Iterator[str]:
    for position, item in enumerate(items):
        yield f"  {'' if position else label:<{_LABEL_WIDTH}}{item}"


def _value(value: Analysis.Value) -> str:
    if value.kind == value.OMITTED:
        return "(omitted)"
    return f"{value.name} {value.type}".rstrip() + f" = {value.preview}" * wording.is_whole(value)


def _description(analysis: Analysis, node: Analysis.Node) -> Iterator[str]:
    yield f"Node {node.name}"
    yield from _field("Op", op_name(node) + f" (opset {node.opset})" * bool(node.opset))
    yield from _field("Doc", node.doc)
    yield from _listed("Attributes", [f"{a.name}={a.text}" for a in node.attributes])
    yield from _listed("Inputs", [_value(value) for value in node.inputs])
    outputs = list(node.outputs)
    if node.removed_by == "import":  # A Constant node's output has only a name.
        constants = {value.name: value for value in analysis.file_graph.constants}
        outputs = [constants.get(value.name, value) for value in outputs]
    yield from _listed("Outputs", [_value(value) for value in outputs])
    if node.flops.symbolic:
        used = (entry for entry in analysis.dimensions if entry.name in node.flops.expression)
        amount = f"{node.flops.value} at {wording.extents(used)}"
        yield from _listed("FLOPs", [node.flops.expression, amount])
    elif node.HasField("flops"):
        yield from _field("FLOPs", node.flops.expression)
    yield from _field("Invalid", node.error)
    yield from _field("Added by", node.added_by)


def _fate(analysis: Analysis, story: Story, nodes: dict[int, Analysis.Node]) -> Iterator[str]:
    node = story.node
    if node.removed_by:
        yield from _field("Removed by", f"{node.removed_by}: {node.removal}")
        return
    if not node.cluster:
        yield from _field("Left out", node.reason)
        has_remedy = node.HasField("remedy")
        yield from _field("Remedy", explanation.flag(node.remedy) if has_remedy else "no option")
        return
    (cluster,) = (cluster for cluster in analysis.clusters if cluster.name == node.cluster)
    size = count(len(cluster.node_ids), "node")
    portion = share(cluster.flops.value, analysis.flops.value)
    yield from _field("Cluster", f"{cluster.name} ({size}, {portion} of the FLOPs)")
    if cluster.not_compiled:
        yield from _field("Kernel", f"not compiled here: {cluster.not_compiled}")
    elif not story.kernels:
        reason = "it is worked out as the cluster is compiled, or is only a view of its input"
        yield from _field("Kernel", f"none: {reason}")
    for kernel in story.kernels:
        when = f"prologue step {kernel.step}, once" if kernel.prologue else f"step {kernel.step}"
        cost = f"{scaled(kernel.flops)} FLOPs, {scaled(kernel.bytes, 'B')}"
        yield from _field("Kernel", f"{explanation.kernel_name(kernel.symbol)} ({when}): {cost}")
        if others := [nodes[other].name for other in kernel.node_ids if other != node.id]:
            yield from wrapped(others, 2 + _LABEL_WIDTH, "with ")
