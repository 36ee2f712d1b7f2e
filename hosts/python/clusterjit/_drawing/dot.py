"""A graph in Graphviz's DOT language. Text from the model is shown as it is."""

import collections
import html
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from clusterjit._drawing.extents import Extents
from clusterjit._drawing.graph import (
    Graph,
    Group,
    Vertex,
    is_weight,
    remedy_text,
    shape_text,
)
from clusterjit.proto.analysis_pb2 import Analysis

Box: TypeAlias = Group | Vertex
Values: TypeAlias = dict[int, Analysis.Value]

_FONT = "Helvetica,Arial,sans-serif"
_INK = "#1f2937"
_FAINT_INK = "#556070"
_MAX_LABEL = 100  # Characters in a line. The tooltip has more.
_MAX_TOOLTIP = 1500
_MAX_WEIGHTS = 3
_MAX_EDGE_TYPES = 2
# With more edges, labels go beside them after the layout, which is then much quicker.
_MANY_EDGES = 1000


def _visible(text: str, limit: int) -> str:
    """Spells out the characters that XML forbids or that would break the line."""
    if len(text) > limit:
        text = text[: limit // 2] + "…" + text[-limit // 2 :]
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") or c in "\ufffe\uffff" else c
        for c in text
    )


def _line(text: str, size: int, colour: str = _FAINT_INK, bold: bool = False) -> str:
    escaped = html.escape(_visible(text, _MAX_LABEL), quote=False).replace("\\", "\\\\")
    escaped = escaped.replace("]", "&#93;")  # Graphviz parses this as XML, which forbids "]]>".
    content = f"<b>{escaped}</b>" if bold else escaped
    return f'<font point-size="{size}" color="{colour}">{content}</font>' if text.strip() else ""


def _label(lines: Iterable[str], align: str = "center") -> str:
    rows = "".join(f'<tr><td align="{align}">{line}</td></tr>' for line in lines if line)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>' if rows else '""'


def _tooltip(lines: Iterable[str]) -> str:
    shown = [_visible(part, _MAX_TOOLTIP) for line in lines for part in line.splitlines()]
    text = "\n".join(shown)[:_MAX_TOOLTIP] or " "
    # Graphviz undoes one level of backslashes as it reads a tooltip, and another as it writes it.
    text = text.replace("&", "&amp;").replace("\\", "\\" * 4)
    return '"' + text.replace('"', '\\"').replace("\n", "\\n") + '"'


def _attributes(**values: object) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def _describe(node: Analysis.Node, extents: Extents) -> Iterator[str]:
    yield node.name
    yield f"{node.domain}.{node.op}" if node.domain else node.op
    yield node.doc
    yield f"in {node.cluster}" if node.cluster else f"left out: {node.reason}"
    if remedy := remedy_text(node):
        yield f"to cluster it: {remedy}"
    yield node.error
    if node.HasField("flops"):
        yield f"FLOPs: {extents.flops(node)}"
    yield from (f"{attribute.name} = {attribute.text}" for attribute in node.attributes)
    for role, values in (("in", node.inputs), ("out", node.outputs)):
        yield from (f"{role} {v.name}: {v.type} {v.preview}".rstrip() for v in values if v.id)
    yield from extents.legend([*node.inputs, *node.outputs])


def _weight_lines(node: Analysis.Node) -> list[str]:
    weights = [value for value in node.inputs if is_weight(value)]
    texts = [
        value.preview if value.preview and len(value.preview) <= 20 else shape_text(value)
        for value in weights[:_MAX_WEIGHTS]
    ]
    text = "  ".join(texts + ["…"] * (len(weights) > _MAX_WEIGHTS))
    return [_line(f"with {text}", 9)] if weights else []


def _vertex(vertex: Vertex, extents: Extents) -> str:
    colours = vertex.colours
    if node := vertex.node:
        lines = [_line(node.op, 12, _INK, bold=True), _line(node.name, 9), *_weight_lines(node)]
        if not node.cluster:
            lines.append(_line(f"left out: {node.reason}", 9, colours.line))
        style = "rounded,filled" if node.cluster else "filled,dashed,bold"
        fill, tooltip = "white" if node.cluster else colours.fill, list(_describe(node, extents))
    else:
        assert vertex.value is not None
        lines = [_line(vertex.name, 11, _INK, bold=True), _line(vertex.value.type, 9)]
        style, fill = "rounded,filled", colours.fill
        tooltip = [vertex.name, f"{vertex.kind}: {vertex.value.type}", vertex.value.doc]
        tooltip += extents.legend([vertex.value])
    attributes = _attributes(
        label=_label(lines),
        tooltip=_tooltip(tooltip),
        style=f'"{style}"',
        color=f'"{colours.line}"',
        fillcolor=f'"{fill}"',
    )
    return f"{vertex.id} [{attributes}]"


class _Writer:
    def __init__(self, graph: Graph, opened: set[Group]) -> None:
        self._graph = graph
        self._opened = opened
        self._boxes: dict[Vertex, Box] = {}
        self._parents: dict[Box, Group] = {}

    def children(self, group: Group, indent: str) -> Iterator[str]:
        for child in group.children:
            if isinstance(child, Group) and child in self._opened:
                yield from self._open_group(child, indent)
            else:
                self._parents[child] = group
                self._boxes |= dict.fromkeys(child.vertices(), child)
                yield indent + (
                    _vertex(child, self._graph.extents)
                    if isinstance(child, Vertex)
                    else self._shut(child)
                )

    def _group_tooltip(self, group: Group) -> str:
        return _tooltip([group.name, self._graph.summary(group), self._graph.all_ops(group)])

    def _open_group(self, group: Group, indent: str) -> Iterator[str]:
        colours = group.colours
        is_cluster = group.kind == "cluster"
        lines = [_line(group.name, 12 if is_cluster else 10, colours.line, bold=True)]
        if is_cluster:
            lines.append(_line(self._graph.summary(group), 9))
        yield f"{indent}subgraph cluster_{group.id} {{"
        attributes = _attributes(
            label=_label(lines, "left"),
            tooltip=self._group_tooltip(group),
            style='"rounded,filled,dashed"' if group.kind == "subgraph" else '"rounded,filled"',
            penwidth=1.5 if is_cluster else 0.6,
            color=f'"{colours.line}"',
            fillcolor=f'"{colours.background}"',
        )
        yield f"{indent}  graph [{attributes}]"
        yield from self.children(group, indent + "  ")
        yield indent + "}"

    def _shut(self, group: Group) -> str:
        lines = [
            _line(group.name, 12, _INK, bold=True),
            _line(self._graph.summary(group), 9),
            _line(self._graph.main_ops(group), 9),
        ]
        attributes = _attributes(
            label=_label(lines),
            tooltip=self._group_tooltip(group),
            shape="box3d",
            margin='"0.14,0.08"',
            style="filled",
            color=f'"{group.colours.line}"',
            fillcolor=f'"{group.colours.fill}"',
        )
        return f"{group.id} [{attributes}]"

    def edges(self) -> Iterator[str]:
        """One for each pair of boxes, with a shape unless it is shown already. After `children`."""
        fans: dict[Box, dict[Box, Values]] = collections.defaultdict(dict)
        for edge in self._graph.edges:
            source, target = self._boxes[edge.source], self._boxes[edge.target]
            if source is not target:
                values = fans[source].setdefault(target, {})
                if edge.value is not None:
                    values[edge.value.id] = edge.value
        label = "xlabel" if sum(map(len, fans.values())) > _MANY_EDGES else "label"
        for source, fan in fans.items():
            shown = set()
            for target, values, frame in self._bundle(fan):
                types = tuple(dict.fromkeys(map(shape_text, values.values())))
                tooltip = _tooltip(
                    [f"{value.name}: {value.type}" for value in values.values()]
                    + self._graph.extents.legend(values.values())
                )
                attributes = {"tooltip": tooltip} if values else {"style": "dashed"}
                lines = []
                is_said = source.kind == "input" or (target.kind == "output" and len(fan) > 1)
                if not is_said and types not in shown:
                    shown.add(types)
                    lines = [*types[:_MAX_EDGE_TYPES], *["…"] * (len(types) > _MAX_EDGE_TYPES)]
                if frame:
                    lines.append(f"to all in {frame.name}")
                    attributes["lhead"] = f"cluster_{frame.id}"
                if lines:
                    attributes[label] = _label((_line(f" {text}", 8) for text in lines), "left")
                yield f"  {source.id} -> {target.id} [{_attributes(**attributes)}]"

    def _bundle(self, fan: dict[Box, Values]) -> Iterator[tuple[Box, Values, Group | None]]:
        """What feeds every layer of a stack, such as a mask, gets one edge to the stack's frame."""
        rest = dict(fan)
        for frame in dict.fromkeys(self._parents[target] for target in fan):
            layers = frame.children
            if len(layers) > 2 and all(isinstance(box, Group) and box in fan for box in layers):
                values = {key: value for box in layers for key, value in rest.pop(box).items()}
                yield layers[0], values, frame
        yield from ((target, values, None) for target, values in rest.items())


def render(graph: Graph, opened: set[Group], rankdir: str) -> str:
    """Groups that are not in `opened` are drawn as one box each."""
    writer = _Writer(graph, opened)
    model = graph.analysis.model
    tooltip = _tooltip([graph.root.name, model.doc, model.graph_doc])
    lines = [
        "digraph model {",
        f'  graph [rankdir={rankdir} fontname="{_FONT}" labeljust=l nodesep=0.25 ranksep=0.2 '
        f"compound=true pad=0.15 tooltip={tooltip}]",
        f'  node [shape=box fontname="{_FONT}" margin="0.12,0.04" height=0.3]',
        f'  edge [fontname="{_FONT}" color="#8a94a3" arrowsize=0.6]',
        *writer.children(graph.root, "  "),
        *writer.edges(),
        "}",
    ]
    return "\n".join(lines) + "\n"
