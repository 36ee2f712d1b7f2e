"""A report as one HTML file, which loads nothing else. The scripts in page/ draw it."""

from __future__ import annotations

import collections
import importlib.resources
from collections.abc import Iterable, Mapping
from typing import Any

from clusterjit._base import optional
from clusterjit._base.tables import Table
from clusterjit._drawing import folding
from clusterjit._drawing.graph import Graph, Group, Vertex, is_weight, remedy_text, shape_text
from clusterjit.proto.analysis_pb2 import Analysis

_SCRIPTS = ("elements", "layout", "graph_view", "details", "charts", "tables", "main")


def _asset(name: str) -> str:
    return (importlib.resources.files(__package__) / "page" / name).read_text("utf-8")


def _values(values: Iterable[Analysis.Value]) -> list[dict[str, Any]]:
    return [
        {"name": v.name, "type": v.type, "weight": is_weight(v), "preview": v.preview}
        for v in values
        if v.id
    ]


class _GraphData:
    def __init__(self, analysis: Analysis) -> None:
        self._graph = Graph(analysis)
        self._opened = folding.fold(self._graph)
        self._kernels: dict[int, list[str]] = collections.defaultdict(list)
        for cluster in analysis.clusters:
            for kernel in cluster.kernels:
                name = kernel.symbol.removeprefix("clusterjit_")
                step = "prepares weights" if kernel.prologue else f"step {kernel.step}"
                for node_id in kernel.node_ids:
                    self._kernels[node_id].append(f"{name} ({step})")
        self._remarks: dict[int, list[str]] = collections.defaultdict(list)
        for remark in (*analysis.remarks, *analysis.missed_fast_paths):
            self._remarks[remark.node_id].append(remark.message)

    def as_json(self) -> dict[str, Any]:
        return {
            "root": self._box(self._graph.root),
            "edges": [
                [edge.source.id, edge.target.id, shape_text(edge.value) if edge.value else ""]
                for edge in self._graph.edges
            ],
        }

    def _box(self, box: Group | Vertex) -> dict[str, Any]:
        common = {"id": box.id, "kind": box.kind, "name": box.name, **box.colours._asdict()}
        if isinstance(box, Group):
            return common | {
                "open": box in self._opened,
                "summary": self._graph.summary(box),
                "mainOps": self._graph.main_ops(box),
                "ops": collections.Counter(node.op for node in box.nodes()).most_common(),
                "children": [self._box(child) for child in box.children],
            }
        if box.node:
            return common | self._node(box.node)
        assert box.value is not None
        return common | {
            "type": box.value.type,
            "doc": box.value.doc,
            "extents": self._graph.extents.legend([box.value]),
        }

    def _node(self, node: Analysis.Node) -> dict[str, Any]:
        return {
            "op": node.op,
            "domain": node.domain,
            "doc": node.doc,
            "cluster": node.cluster,
            "reason": node.reason,
            "remedy": remedy_text(node),
            "error": node.error,
            "addedBy": node.added_by,
            "flops": self._graph.extents.flops(node),
            "extents": self._graph.extents.legend([*node.inputs, *node.outputs]),
            "attributes": [[attribute.name, attribute.text] for attribute in node.attributes],
            "inputs": _values(node.inputs),
            "outputs": _values(node.outputs),
            "kernels": self._kernels[node.id],
            "remarks": self._remarks[node.id],
        }


def _table(table: Table) -> dict[str, Any]:
    return {
        "columns": table.columns,
        "numeric": [table.is_numeric(column) for column in table.columns],
        "rows": [[row[column] for column in table.columns] for row in table],
        "units": table.units(),
    }


def render(title: str, tables: Mapping[str, Table], analysis: Analysis | None) -> str:
    jinja2 = optional.require("jinja2", "writing a page", "Jinja2")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    data = {
        "tables": {name: _table(table) for name, table in tables.items()},
        "graph": _GraphData(analysis).as_json() if analysis else None,
    }
    page: str = environment.from_string(_asset("page.html")).render(
        title=title,
        data=data,
        style=_asset("page.css"),
        script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
    )
    return page
