"""Spells shapes and FLOPs briefly enough for a picture."""

from __future__ import annotations

from collections.abc import Iterable

from clusterjit.analysis import walk
from clusterjit.proto.analysis_pb2 import Analysis

_LONGEST_EXTENT = 20
_LONGEST_FLOPS = 60


def _values(graph: Analysis.Graph) -> Iterable[Analysis.Value]:
    nodes = list(walk(graph))
    yield from graph.inputs
    for node in nodes:
        yield from (*node.inputs, *node.outputs)
    yield from graph.outputs
    for body in (body for node in nodes for body in node.subgraphs):
        yield from (*body.inputs, *body.outputs)


class Extents:
    """An extent that the given dimensions decide is a number, and a long expression gets a name."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = Analysis()  # A copy, whose graph has the brief types.
        self.analysis.CopyFrom(analysis)
        self._meanings: dict[str, str] = {}  # By short name.
        self._spellings = {name: str(extent) for name, extent in analysis.extents.items()}
        self._taken = {dimension.name for dimension in analysis.dimensions}
        for extent in (extent for value in analysis.graph.inputs for extent in value.shape):
            self._spellings.setdefault(extent, extent)
        for value in _values(self.analysis.graph):
            shape = [self._spell(extent) for extent in value.shape]
            value.type = value.type.replace(f"[{','.join(value.shape)}]", f"[{','.join(shape)}]")
            value.shape[:] = shape

    def _spell(self, extent: str) -> str:
        if extent not in self._spellings and len(extent) > _LONGEST_EXTENT:
            name = f"d{len(self._meanings) + 1}"
            while name in self._taken:
                name += "'"
            self._spellings[extent], self._meanings[name] = name, extent
        return self._spellings.get(extent, extent)

    def legend(self, values: Iterable[Analysis.Value]) -> list[str]:
        """Such as "d1 = floordiv(height + 1, 2)", for each short name in their shapes."""
        names = dict.fromkeys(extent for value in values for extent in value.shape)
        return [f"{name} = {self._meanings[name]}" for name in names if name in self._meanings]

    def flops(self, node: Analysis.Node) -> str:
        if not node.flops.symbolic:
            return node.flops.expression
        if all(extent.isdecimal() for v in (*node.inputs, *node.outputs) for extent in v.shape):
            return str(node.flops.value)
        if len(node.flops.expression) > _LONGEST_FLOPS:
            return f"{node.flops.value}, if the open extents are 1"
        return node.flops.expression
