"""What the compiler would do with a model, and why."""

from __future__ import annotations

import collections
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from clusterjit._text import wording
from clusterjit._text.wording import columns, count, op_name, paragraph, scaled, share, wrapped
from clusterjit.analysis import walk

if TYPE_CHECKING:
    from clusterjit.proto.analysis_pb2 import Analysis

# The clusters with the most FLOPs get a table, and the others a line.
_TABLES = 8
_KERNELS = 12
_BAR_WIDTH = 30
# A longer formula for the whole model tells a reader nothing.
_LONGEST_FORMULA = 300


def model_lines(analysis: Analysis) -> Iterator[str]:
    nodes = {node.id: node for node in walk(analysis.graph)}
    left_out = [node for node in nodes.values() if not node.cluster]
    yield from _summary(analysis, len(left_out))
    yield from _section("Simplification", _passes(analysis))
    heaviest = sorted(analysis.clusters, key=lambda cluster: -cluster.flop_share)[:_TABLES]
    tabled = {cluster.name for cluster in heaviest}
    for cluster in analysis.clusters:
        yield ""
        yield from _cluster(analysis, cluster, cluster.name in tabled)
        if cluster.name in tabled:
            yield from _kernels(cluster, nodes)
    yield from _section("Left out", _left_out(analysis, left_out))
    yield from _section("Clusters kept apart", refusals(analysis.refused_merges, nodes))
    # Those on nodes that cannot be compiled only repeat the reasons above.
    remarks = [
        remark
        for remark in analysis.remarks
        if remark.cluster or remark.kind != "UNIMPLEMENTED_OPERATION"
    ]
    yield from _section("Remarks", _remarks(remarks, with_kind=True))
    missed = _remarks(analysis.missed_fast_paths, with_kind=False)
    yield from _section("Fast paths that nearly applied", missed)


def flag(remedy: Analysis.Remedy) -> str:
    return f"--{remedy.option.replace('_', '-')} {shlex.quote(remedy.value)}"


def refusals(
    merges: Iterable[Analysis.RefusedMerge], nodes: Mapping[int, Analysis.Node]
) -> Iterator[str]:
    groups: dict[tuple[str, str], dict[str, None]] = collections.defaultdict(dict)
    for merge in merges:
        ends = (nodes[merge.producer_id], nodes[merge.consumer_id])
        edge = " -> ".join(f"{node.name} ({node.cluster})" for node in ends)
        groups[merge.reason, flag(merge.remedy) if merge.HasField("remedy") else ""][edge] = None
    for (reason, remedy), edges in groups.items():
        yield from paragraph(_sentence(reason) + f" To change that: {remedy}" * bool(remedy), 2)
        yield from wrapped(list(edges), 4)


def _sentence(text: str) -> str:
    """Options and file names keep their case."""
    is_word = text.split(" ", 1)[0].isalpha()
    return (text[0].upper() + text[1:] if is_word else text) + "."


def _section(title: str, lines: Iterable[str]) -> list[str]:
    body = list(lines)
    return ["", title, *body] if body else ["", f"{title}: none"]


def _summary(analysis: Analysis, left_out: int) -> Iterator[str]:
    flops = analysis.flops
    yield f"Model {analysis.model.path}"
    fields = [
        (
            "Nodes",
            f"{analysis.model.file_node_count} in the file, {analysis.node_count} after "
            f"simplification: {analysis.node_count - left_out} in "
            f"{count(len(analysis.clusters), 'cluster')}, {left_out} left out",
        )
    ]
    if analysis.dimensions:
        is_assumed = not all(dimension.given for dimension in analysis.dimensions)
        fields.append(
            ("Extents", wording.extents(analysis.dimensions) + " (--dim sets them)" * is_assumed)
        )
    total = scaled(flops.value)
    if analysis.unknown_flops:
        total += f", without {count(analysis.unknown_flops, 'node')} whose work is not known"
    fields += [("FLOPs", total)]
    if flops.symbolic and len(flops.expression) <= _LONGEST_FORMULA:
        fields += [("", f"= {flops.expression}")]
    fields += [("CPU", analysis.cpu_level)]
    fields += [("Warning", warning) for warning in analysis.model.warnings]
    fields += [("Cannot run", analysis.unrunnable)]
    # With the extents that were given, a node may be invalid in a model that is not.
    errors = (node.error for node in walk(analysis.graph))
    fields += [("Invalid", error) for error in errors if error != analysis.unrunnable]
    for label, text in fields:
        yield from paragraph(text, 2, f"{label:<12}")


def _passes(analysis: Analysis) -> list[str]:
    removed: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for node in [*analysis.absorbed_nodes, *walk(analysis.file_graph)]:
        if node.removed_by:
            removed[node.removed_by][node.op] += 1
    added: collections.Counter[str] = collections.Counter()
    for entry in analysis.passes:
        added[entry.name] += entry.nodes_added
    lines = []
    width = max(len(name) for name in added if added[name] or removed[name] or name == "import")
    for name in added:
        changes = [f"-{number} {op}" for op, number in removed[name].most_common()]
        changes += [f"+{count(added[name], 'node')}"] * bool(added[name])
        if changes:
            lines += wrapped(changes, 2, f"{name:<{width + 2}}")
    return lines


def _cluster(analysis: Analysis, cluster: Analysis.Cluster, with_table: bool) -> Iterator[str]:
    yield (
        f"{cluster.name}: {count(len(cluster.node_ids), 'node')}, {scaled(cluster.flops.value)} "
        f"FLOPs, {share(cluster.flops.value, analysis.flops.value)} of the model's"
    )
    if cluster.signature:
        yield from wrapped(cluster.signature.split(", "), 2, "Inputs   ")
    yield from paragraph(_code(cluster), 2, "Code     ")
    if not with_table:
        yield from wrapped([f"{entry.count} {entry.op}" for entry in cluster.ops], 2, "Ops      ")
        return
    most = max(entry.count for entry in cluster.ops)
    per_mark = -(-most // _BAR_WIDTH)
    rows = [("Op", "FLOPs", "Share", "Nodes", "")]
    for entry in sorted(cluster.ops, key=lambda entry: -entry.flops.value):
        flops = entry.flops.value
        amount = scaled(flops) if entry.HasField("flops") else "?"
        portion = share(flops, cluster.flops.value) if flops else ""
        rows.append(
            (entry.op, amount, portion, str(entry.count), "#" * -(-entry.count // per_mark))
        )
    yield ""
    yield from columns(rows, "<>>><")


def _kernels(cluster: Analysis.Cluster, nodes: Mapping[int, Analysis.Node]) -> Iterator[str]:
    """Those with the most FLOPs, each with the ops that its first call fuses."""
    calls = collections.defaultdict(list)
    for kernel in cluster.kernels:
        if not kernel.prologue:
            calls[kernel.symbol].append(kernel)
    if not calls:
        return
    flops = {symbol: sum(call.flops for call in group) for symbol, group in calls.items()}
    shown = sorted(calls, key=lambda symbol: -flops[symbol])[:_KERNELS]
    rows = [("Kernel", "FLOPs", "Calls")]
    rows += [(kernel_name(name), scaled(flops[name]), str(len(calls[name]))) for name in shown]
    header, *lines = columns(rows, "<>>")
    yield from ["", f"{header}  Fuses"]
    for symbol, line in zip(shown, lines, strict=True):
        ops = collections.Counter(nodes[node_id].op for node_id in calls[symbol][0].node_ids)
        fused = [f"{number} {op}" if number > 1 else op for op, number in ops.items()]
        yield from wrapped(fused, 0, f"{line}  ")
    if len(calls) > len(shown):
        yield f"  and {len(calls) - len(shown)} more"


def kernel_name(symbol: str) -> str:
    return symbol.removeprefix("clusterjit_")


def _code(cluster: Analysis.Cluster) -> str:
    if cluster.not_compiled:
        return f"not compiled here: {cluster.not_compiled}"
    calls = [kernel.symbol for kernel in cluster.kernels if not kernel.prologue]
    once = len(cluster.kernels) - len(calls)
    return (
        f"{count(len(calls), 'call')} of {count(len(set(calls)), 'kernel')}"
        + f", after {once} that prepare{'s' * (once == 1)} weights once" * bool(once)
        + f"; {scaled(cluster.code_bytes, 'B')}"
    )


def _left_out(analysis: Analysis, nodes: Sequence[Analysis.Node]) -> Iterator[str]:
    groups = collections.defaultdict(list)
    for node in nodes:
        groups[node.reason, flag(node.remedy) if node.HasField("remedy") else ""].append(node)
    for (reason, remedy), members in groups.items():
        size = count(len(members), "node")
        if flops := sum(node.flops.value for node in members):
            size += f", {share(flops, analysis.flops.value)} of the FLOPs"
        yield from paragraph(f"{_sentence(reason)[:-1]} ({size})", 2)
        yield f"    To change that: {remedy}" if remedy else "    No option changes that."
        yield from _by_op((op_name(node), node.name) for node in members)


def _by_op(nodes: Iterable[tuple[str, str]]) -> Iterator[str]:
    names = collections.defaultdict(list)
    for op, name in nodes:
        names[op].append(name)
    for op, group in names.items():
        yield from wrapped(group, 4, f"{op}: ")


def _remarks(remarks: Iterable[Analysis.Remark], with_kind: bool) -> Iterator[str]:
    groups = collections.defaultdict(list)
    for remark in remarks:
        text = f"{remark.kind}: {remark.message}" if with_kind else _sentence(remark.message)
        groups[text].append(remark)
    for text, group in groups.items():
        yield from paragraph(text, 2)
        yield from _by_op((r.op or "Cluster", r.node_name or r.cluster) for r in group)
