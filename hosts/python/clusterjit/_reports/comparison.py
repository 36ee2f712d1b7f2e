"""Compares two models, or two saved benchmark runs."""

from __future__ import annotations

import collections
import os
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from clusterjit._base.outputs import paths_among
from clusterjit._base.tables import Cell, Table, kernel_ops_text, ratio
from clusterjit._reports import snapshot
from clusterjit._reports.report import Report
from clusterjit._reports.snapshot import Kernel, Node, Snapshot
from clusterjit.analysis import analyze
from clusterjit.errors import InputError, ModelError, OptionError
from clusterjit.session import ModelSource

# Tried in turn. A node without a name is called after its position, so its output is a surer guide.
_IDENTITIES: list[Callable[[Node], tuple[str, ...]]] = [
    lambda node: (node.op, node.name, node.output),
    lambda node: (node.op, node.output or node.name),
    lambda node: (node.op, node.name),
]


def _pair_nodes(old: list[Node], new: list[Node]) -> dict[Node, Node]:
    """From each old node that is still there to its new self."""
    pairs: dict[Node, Node] = {}
    for identity in _IDENTITIES:
        taken = set(pairs.values())
        free: dict[tuple[str, ...], collections.deque[Node]] = {}
        for node in new:
            if node not in taken:
                free.setdefault(identity(node), collections.deque()).append(node)
        for node in old:
            if node not in pairs and free.get(identity(node)):
                pairs[node] = free[identity(node)].popleft()
    return pairs


def _change(old: Any, new: Any) -> float | None:
    return None if old is None or new is None else ratio(new - old, old)


def _measures(side: Snapshot) -> dict[str, Cell]:
    measures = dict(side.measures)
    if side.nodes is not None:
        measures["nodes"] = len(side.nodes)
        measures["clusters"] = len({node.cluster for node in side.nodes} - {""})
        measures["unclustered_nodes"] = sum(not node.cluster for node in side.nodes)
    if side.kernels is not None:
        measures["kernel_steps"] = len(side.kernels)
        if seconds := _seconds(side.kernels):
            measures["kernel_seconds"] = seconds
    return measures


def _side_by_side(old: Mapping[str, Cell], new: Mapping[str, Cell]) -> list[tuple[str, Cell, Cell]]:
    return [(key, old.get(key), new.get(key)) for key in {**old, **new}]


def _seconds(kernels: Iterable[Kernel]) -> float:
    return sum(kernel.seconds or 0 for kernel in kernels)


def _ops(old: list[Node], new: list[Node]) -> Table:
    def totals(nodes: list[Node]) -> dict[str, tuple[int, int | None]]:
        groups = collections.defaultdict(list)
        for node in nodes:
            groups[node.op].append(node.flops)
        return {
            op: (len(flops), None if None in flops else sum(filter(None, flops)))
            for op, flops in groups.items()
        }

    before, after = totals(old), totals(new)
    rows = []
    for op in sorted(before | after):
        if before.get(op) != after.get(op):
            counts, flops = zip(before.get(op, (0, None)), after.get(op, (0, None)), strict=True)
            rows.append((op, *counts, *flops))
    return Table("op_type old_count new_count old_flops new_flops", rows)


class _Comparison:
    def __init__(self, old: list[Node], new: list[Node]) -> None:
        self._old, self._new = old, new
        self._pairs = _pair_nodes(old, new)
        self._kept = set(self._pairs.values())
        self._positions = {node: at for at, node in enumerate([*new, *old])}

    def clusters(self) -> Table:
        """Where each old cluster's nodes went. Clusters that only changed name are not listed."""
        flows = collections.Counter(
            (node.cluster, self._pairs[node].cluster if node in self._pairs else None)
            for node in self._old
        )
        old_sizes = collections.Counter(node.cluster for node in self._old)
        new_sizes = collections.Counter(node.cluster for node in self._new)
        shared = {(old, new): count for (old, new), count in flows.items() if old and new}
        rows: list[tuple[Cell, ...]] = [
            (old, old_sizes[old], new, new_sizes[new], count)
            for (old, new), count in shared.items()
            if not count == old_sizes[old] == new_sizes[new]
        ]
        olds, news = {old for old, _ in shared}, {new for _, new in shared}
        rows += [(old, n, None, None, 0) for old, n in old_sizes.items() if old and old not in olds]
        rows += [(None, None, new, n, 0) for new, n in new_sizes.items() if new and new not in news]
        return Table("old_cluster old_nodes new_cluster new_nodes shared_nodes", rows)

    def nodes(self) -> Table:
        rows = []
        for node in self._old:
            now = self._pairs.get(node)
            if now and bool(node.cluster) != bool(now.cluster):
                rows.append(("clustered" if now.cluster else "left out", now))
        rows += [("added", node) for node in self._new if node not in self._kept]
        rows += [("removed", node) for node in self._old if node not in self._pairs]
        return Table(
            "event node_name op_type cluster reason",
            ((event, n.name, n.op, n.cluster or None, n.reason or None) for event, n in rows),
        )

    def renamed(self, old: list[Kernel]) -> list[Kernel]:
        """In terms of the new nodes, where there are any."""
        return [Kernel(frozenset(self._pairs.get(n, n) for n in k.nodes), k.seconds) for k in old]

    def _describe(self, nodes: Iterable[Node]) -> tuple[str, str]:
        ordered = sorted(nodes, key=self._positions.__getitem__)
        ops = kernel_ops_text(node.op for node in ordered)
        return ops, ", ".join(node.name for node in ordered)

    def _fused_only_in(
        self, side: list[Kernel], other: list[Kernel]
    ) -> Iterator[tuple[int, str, str]]:
        homes = collections.defaultdict(set)
        for kernel in other:
            for node in kernel.nodes:
                homes[node].add(kernel.nodes)
        # A node that is in no kernel of its cluster, such as a view, says nothing about fusion.
        left_out = {now for was, now in self._pairs.items() if not (was.cluster and now.cluster)}
        kernels = {kernel.nodes for kernel in side}
        for nodes in sorted(kernels, key=lambda k: sorted(map(self._positions.__getitem__, k))):
            common = {node for node in nodes if node in left_out or node in homes}
            pieces = {piece for node in common for piece in homes.get(node, ())}
            if len(common) > 1 and not any(common <= piece for piece in pieces):
                yield len(pieces), *self._describe(common)

    def fusions(self, old: list[Kernel], new: list[Kernel]) -> Table:
        """Nodes of both sides that share a kernel on only one of them."""
        return Table(
            "fusion other_kernels ops nodes",
            [
                *(("lost", *row) for row in self._fused_only_in(old, new)),
                *(("won", *row) for row in self._fused_only_in(new, old)),
            ],
        )

    def kernel_times(self, old: list[Kernel], new: list[Kernel]) -> Table:
        """Kernels that were split or merged are added up with all that share their nodes."""
        unchanged = {kernel.nodes for kernel in old} & {kernel.nodes for kernel in new}
        changed = [kernel.nodes for kernel in (*old, *new) if kernel.nodes not in unchanged]
        regions: dict[Node, frozenset[Node]] = {}
        for nodes in changed:
            region = nodes.union(*{regions[node] for node in nodes if node in regions})
            regions |= dict.fromkeys(region, region)
        groups: dict[frozenset[Node], tuple[list[Kernel], list[Kernel]]] = {}
        for side, kernels in enumerate((old, new)):
            for kernel in kernels:
                is_whole = kernel.nodes in unchanged or not kernel.nodes
                key = kernel.nodes if is_whole else regions[next(iter(kernel.nodes))]
                groups.setdefault(key, ([], []))[side].append(kernel)
        rows = []
        for nodes, (before, after) in groups.items():
            was, now = _seconds(before), _seconds(after)
            counts = (len(before), len(after))
            rows.append((was, now, now - was, _change(was, now), *counts, *self._describe(nodes)))
        return Table(
            "old_seconds new_seconds added_seconds change old_kernels new_kernels ops nodes",
            sorted(rows, key=lambda row: -abs(row[2])),
        )


def _compare(old: Snapshot, new: Snapshot) -> dict[str, Table]:
    measures = _side_by_side(_measures(old), _measures(new))
    settings = _side_by_side(old.settings, new.settings)
    tables = {
        "summary": Table("key old new change", ((*r, _change(*r[1:])) for r in measures)),
        "settings": Table("setting old new", (row for row in settings if row[1] != row[2])),
    }
    if old.nodes is None or new.nodes is None:
        return tables
    comparison = _Comparison(old.nodes, new.nodes)
    tables["ops"] = _ops(old.nodes, new.nodes)
    tables["clusters"] = comparison.clusters()
    tables["nodes"] = comparison.nodes()
    if old.kernels is not None and new.kernels is not None:
        before = comparison.renamed(old.kernels)
        tables["fusions"] = comparison.fusions(before, new.kernels)
        if _seconds(before) and _seconds(new.kernels):
            tables["kernels"] = comparison.kernel_times(before, new.kernels)
    return tables


def diff(
    old: ModelSource, new: ModelSource, *, dims: Mapping[str, int] | None = None, **options: Any
) -> Report:
    """What differs between two models, or two files of `clusterjit bench --save`.

    Args:
        old, new: both models (paths, bytes or ModelProtos), or both paths of saved runs.
        dims: for models, the extents of named dimensions. The default is 1.
        options: for models, any of clusterjit's options. With `profile=True` both are run, and
            their kernels are timed.
    """
    sources = paths_among(old, new)
    for source in sources:
        if not os.path.exists(source):
            raise InputError(f"cannot read {source}: it does not exist")
    runs = [pathlib.Path(source) for source in sources if snapshot.is_saved_run(source)]
    if len(runs) == 1:
        try:
            analyze(new if snapshot.is_saved_run(old) else old, kernels=False)
        except ModelError as error:
            raise InputError(f"{error}; nor is it a run that --save wrote") from None
        raise InputError(f"{runs[0]} is a saved run, so it can be compared only with another one")
    if runs:
        if dims or options:
            raise OptionError("dimensions and options apply to models, and not to saved runs")
        sides = [snapshot.of_saved_run(run) for run in runs]
    else:
        sides = [snapshot.of_model(model, dims or {}, options) for model in (old, new)]
        for name in dims or {}:
            if not any(f"dim.{name}" in side.settings for side in sides):
                raise InputError(f"neither model has a dimension named '{name}'")
    return Report(" → ".join(sources) or "Comparison", _compare(*sides), sources=sources)
