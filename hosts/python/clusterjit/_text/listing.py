"""A model as readable text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from clusterjit._text.wording import (
    WIDTH,
    columns,
    count,
    fingerprint,
    is_whole,
    op_name,
    paragraph,
    scaled,
    wrapped,
)

if TYPE_CHECKING:
    from clusterjit.proto.analysis_pb2 import Analysis

# What starts a comment in each stage, and between which such lines clusterjit-opt splits a file.
_COMMENTS = {"llvm": ";", "asm": "#"}
_INDENT = 2


def model_lines(analysis: Analysis) -> Iterator[str]:
    yield from _header(analysis)
    graph = analysis.file_graph
    # The small values of Constant nodes are shown where they are used.
    from_nodes = {value.name for node in analysis.absorbed_nodes for value in node.outputs}
    printer = _GraphPrinter(from_nodes)
    for title, values in [("Inputs", graph.inputs), ("Outputs", graph.outputs)]:
        yield from ["", title]
        yield from _value_lines(values, _INDENT)
    if constants := printer.listed_constants(graph):
        size = scaled(sum(value.bytes for value in constants), "B")
        yield from ["", f"Initializers and large constants ({len(constants)}, {size})"]
        yield from _value_lines(constants, _INDENT)
    yield from ["", "Nodes"]
    yield from printer.node_lines(graph, _INDENT)


def stage_lines(analysis: Analysis, stage: str) -> Iterator[str]:
    if stage == "graph":
        yield from analysis.graph_text.split("\n")
        return
    comment = _COMMENTS.get(stage, "//")
    if not analysis.clusters:
        yield f"{comment} No node is in a cluster."
    for position, cluster in enumerate(analysis.clusters):
        if position:
            yield from ["", f"{comment} -----"]
        if stage not in cluster.stages:
            yield f"{comment} {cluster.name} is not compiled: {cluster.not_compiled}"
            continue
        yield f"{comment} {cluster.name}({cluster.signature})"
        yield from cluster.stages[stage].rstrip("\n").expandtabs().split("\n")


def _header(analysis: Analysis) -> Iterator[str]:
    model = analysis.model
    opsets = [f"{domain or 'ai.onnx'} {opset}" for domain, opset in sorted(model.opsets.items())]
    constants = sum(bool(node.outputs) for node in analysis.absorbed_nodes)
    calls = len(analysis.absorbed_nodes) - constants
    nodes = str(model.file_node_count)
    nodes += f"; the values of {count(constants, 'Constant node')} stand in place" * bool(constants)
    nodes += f"; {count(calls, 'function call')} inlined" * bool(calls)
    fields = [
        ("Graph", analysis.file_graph.name),
        ("Fingerprint", fingerprint(model.fingerprint)),
        ("IR version", str(model.ir_version)),
        ("Opsets", ", ".join(opsets)),
        ("Producer", f"{model.producer} {model.producer_version}"),
        ("Domain", model.domain),
        ("Version", str(model.model_version or "")),
        ("Nodes", nodes),
        ("Doc", model.doc),
        ("Graph doc", model.graph_doc),
        *(("Metadata", f"{key} = {value}") for key, value in sorted(model.metadata.items())),
        *(("Warning", warning) for warning in model.warnings),
        ("Cannot run", analysis.unrunnable),
    ]
    yield f"Model {model.path}"
    for label, text in fields:
        yield from paragraph(text, _INDENT, f"{label:<12}")


def _value_lines(values: Sequence[Analysis.Value], indent: int) -> list[str]:
    rows = []
    for value in values:
        notes = []
        if value.preview:
            notes.append(f"= {value.preview}" if is_whole(value) else scaled(value.bytes, "B"))
            notes += ["(default)"] * (value.kind == value.INPUT)
        if value.doc:
            notes.append("# " + " ".join(value.doc.split()))
        rows.append((value.name, value.type, " ".join(notes)))
    return columns(rows, "<<<", indent)


class _GraphPrinter:
    def __init__(self, from_nodes: set[str]) -> None:
        self._from_nodes = from_nodes

    def listed_constants(self, graph: Analysis.Graph) -> list[Analysis.Value]:
        return [value for value in graph.constants if not self._stands_in_place(value)]

    def node_lines(self, graph: Analysis.Graph, indent: int) -> Iterator[str]:
        for node in graph.nodes:
            yield from self._call(node, indent)
            inner = indent + 2 * _INDENT
            yield from (f"{' ' * inner}# {line}" for line in node.doc.strip().splitlines())
            yield from paragraph(node.error, inner, "invalid: ")
            for subgraph in node.subgraphs:
                yield from self._subgraph(subgraph, inner)

    def _stands_in_place(self, value: Analysis.Value) -> bool:
        return value.kind == value.CONSTANT and value.name in self._from_nodes and is_whole(value)

    def _operand(self, value: Analysis.Value) -> str:
        return value.preview if self._stands_in_place(value) else value.name or "_"

    def _call(self, node: Analysis.Node, indent: int) -> list[str]:
        attributes = ", ".join(f"{entry.name}={entry.text}" for entry in node.attributes)
        head = f"{' ' * indent}{node.name}: {op_name(node)}" + f"<{attributes}>" * bool(attributes)
        inputs = [self._operand(value) for value in node.inputs]
        outputs = [f"{value.name} {value.type}" if value.name else "_" for value in node.outputs]
        line = f"{head}({', '.join(inputs)}) -> {', '.join(outputs)}"
        if len(line) <= WIDTH:
            return [line]
        operands = wrapped(inputs, indent + 2 * _INDENT, "(")
        operands[-1] += ")"
        return [head, *operands, *wrapped(outputs, indent + 2 * _INDENT, "-> ")]

    def _subgraph(self, graph: Analysis.Graph, indent: int) -> Iterator[str]:
        inputs = ", ".join(f"{value.name} {value.type}" for value in graph.inputs)
        yield f"{' ' * indent}{graph.attribute}({inputs}):"
        yield from _value_lines(self.listed_constants(graph), indent + _INDENT)
        yield from self.node_lines(graph, indent + _INDENT)
        yield from wrapped([self._operand(v) for v in graph.outputs], indent + _INDENT, "return ")
