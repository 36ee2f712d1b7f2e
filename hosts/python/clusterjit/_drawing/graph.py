"""A model's graph as boxes within boxes, which the picture and the page both draw."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from clusterjit._base.tables import histogram_text, ratio
from clusterjit._drawing.extents import Extents
from clusterjit.proto.analysis_pb2 import Analysis


class Colours(NamedTuple):
    line: str
    fill: str
    background: str


# None is red, which marks the nodes that are left out.
_CLUSTER_COLOURS = [
    Colours("#3b6fb6", "#d6e4f7", "#f1f6fd"),
    Colours("#2e8b57", "#d3eedd", "#f0faf3"),
    Colours("#7e57c2", "#e3d9f5", "#f7f3fd"),
    Colours("#a87400", "#f8e8bd", "#fdf9ec"),
    Colours("#12868f", "#cdecee", "#eef9fa"),
    Colours("#a8479a", "#f3d9ef", "#fcf3fa"),
    Colours("#6b7f1a", "#e3ebc2", "#f7faec"),
]
NEUTRAL = Colours("#6b7280", "#e5e7eb", "#fafafa")
LEFT_OUT = Colours("#c62828", "#fde3e1", "#fff7f6")


@dataclasses.dataclass(eq=False)
class Vertex:
    """A node, or an input or output of a graph."""

    id: str
    kind: str  # "node", "input" or "output".
    name: str
    colours: Colours = NEUTRAL
    node: Analysis.Node | None = None
    value: Analysis.Value | None = None

    def vertices(self) -> Iterator[Vertex]:
        yield self


@dataclasses.dataclass(eq=False)
class Group:
    id: str
    kind: str  # "model", "subgraph", "cluster", "scope" or "part".
    name: str
    colours: Colours
    children: list[Group | Vertex] = dataclasses.field(default_factory=list)

    def vertices(self) -> Iterator[Vertex]:
        for child in self.children:
            yield from child.vertices()

    def groups(self) -> Iterator[Group]:
        """Itself, and all within it."""
        yield self
        for child in self.children:
            if isinstance(child, Group):
                yield from child.groups()

    def nodes(self) -> list[Analysis.Node]:
        return [vertex.node for vertex in self.vertices() if vertex.node]


class Edge(NamedTuple):
    source: Vertex
    target: Vertex
    value: Analysis.Value | None  # None from a subgraph's output to the node that holds it.


def is_weight(value: Analysis.Value) -> bool:
    """Those are listed in the nodes that use them, and have no box."""
    return value.kind == value.CONSTANT or (value.kind == value.INPUT and value.bytes > 0)


def shape_text(value: Analysis.Value) -> str:
    """The type, less the commonest element type."""
    return value.type.removeprefix("float32") if value.shape else value.type


def remedy_text(node: Analysis.Node) -> str | None:
    return f"{node.remedy.option}={node.remedy.value}" if node.HasField("remedy") else None


class Graph:
    def __init__(self, analysis: Analysis) -> None:
        self.extents = Extents(analysis)
        self.analysis = analysis = self.extents.analysis
        self.edges: list[Edge] = []
        self._ids = itertools.count()
        self._producers: dict[int, Vertex] = {}
        self._colours = dict(
            zip((c.name for c in analysis.clusters), itertools.cycle(_CLUSTER_COLOURS))
        )
        self.root = self._add_graph(analysis.graph, "model", analysis.graph.name)

    def new_group(self, kind: str, name: str, colours: Colours) -> Group:
        return Group(f"g{next(self._ids)}", kind, name, colours)

    def summary(self, group: Group) -> str:
        """Such as "12 nodes, 40% of FLOPs"."""
        nodes = group.nodes()
        share = ratio(sum(node.flops.value for node in nodes), self.analysis.flops.value)
        parts = [f"{len(nodes)} node" + "s" * (len(nodes) != 1)]
        if share:
            parts.append(f"{share:.0%} of FLOPs" if share >= 0.01 else "under 1% of FLOPs")
        if left_out := sum(not node.cluster for node in nodes):
            parts.append(f"{left_out} left out")
        return ", ".join(parts)

    @staticmethod
    def main_ops(group: Group, limit: int = 3) -> str:
        """The op types that do the most work."""
        counts: collections.Counter[str] = collections.Counter()
        flops: collections.Counter[str] = collections.Counter()
        for node in group.nodes():
            counts[node.op] += 1
            flops[node.op] += node.flops.value
        ops = sorted(counts, key=lambda op: (-flops[op], -counts[op], op))
        return ", ".join([f"{counts[op]} {op}" for op in ops[:limit]] + ["…"] * (len(ops) > limit))

    @staticmethod
    def all_ops(group: Group) -> str:
        return histogram_text(collections.Counter(node.op for node in group.nodes()))

    def _terminal(self, kind: str, value: Analysis.Value) -> Vertex:
        return Vertex(f"v{next(self._ids)}", kind, value.name, value=value)

    def _connect(self, value: Analysis.Value, target: Vertex) -> None:
        if value.id in self._producers:
            self.edges.append(Edge(self._producers[value.id], target, value))

    def _add_graph(self, graph: Analysis.Graph, kind: str, name: str) -> Group:
        group = self.new_group(kind, name, NEUTRAL)
        for value in graph.inputs:
            if not is_weight(value):
                self._producers[value.id] = self._terminal("input", value)
                group.children.append(self._producers[value.id])
        clusters: dict[str, Group] = {}
        for node in graph.nodes:
            vertex = self._add_node(node, group)
            if node.cluster and node.cluster not in clusters:
                clusters[node.cluster] = self.new_group("cluster", node.cluster, vertex.colours)
                group.children.append(clusters[node.cluster])
            clusters.get(node.cluster, group).children.append(vertex)
        for value in graph.outputs:
            vertex = self._terminal("output", value)
            group.children.append(vertex)
            self._connect(value, vertex)
        return group

    def _add_node(self, node: Analysis.Node, parent: Group) -> Vertex:
        colours = self._colours.get(node.cluster, LEFT_OUT)
        vertex = Vertex(f"v{next(self._ids)}", "node", node.name, colours, node)
        for value in node.inputs:
            self._connect(value, vertex)
        for subgraph in node.subgraphs:
            body = self._add_graph(subgraph, "subgraph", f"{subgraph.attribute} of {node.name}")
            parent.children.append(body)
            self.edges += [
                Edge(child, vertex, None)
                for child in body.children
                if isinstance(child, Vertex) and child.kind == "output"
            ]
        self._producers |= {value.id: vertex for value in node.outputs if value.id}
        return vertex
