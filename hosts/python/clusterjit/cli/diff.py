"""Compares two models, or two saved benchmark runs: clusters, fusions, times and options."""

import argparse
import collections

import clusterjit
from clusterjit._base.tables import Table
from clusterjit.cli import arguments as shared
from clusterjit.cli import display, tables

USAGE = "%(prog)s OLD NEW [OPTION...]"
MAX_ROWS = 12
MAX_NAMES_WIDTH = 40
NAME_COLUMNS = {"nodes": "node_name", "fusions": "nodes", "kernels": "nodes"}

HEADERS = {
    "summary": {"key": "Measure", "old": "Old", "new": "New", "change": "Change"},
    "settings": {"setting": "Setting", "old": "Old", "new": "New"},
    "ops": {
        "op_type": "Op",
        "old_count": "Old count",
        "new_count": "New count",
        "old_flops": "Old FLOPs",
        "new_flops": "New FLOPs",
    },
    "clusters": {
        "old_cluster": "Old cluster",
        "old_nodes": "Nodes",
        "new_cluster": "New cluster",
        "new_nodes": "Nodes",
        "shared_nodes": "In both",
    },
    "nodes": {
        "event": "Nodes",
        "count": "Count",
        "op_type": "Op",
        "reason": "Why left out",
        "node_name": "Names",
    },
    "fusions": {"fusion": "Fusion", "count": "Count", "ops": "Ops", "nodes": "Nodes"},
    "kernels": {
        "old_seconds": "Old time",
        "new_seconds": "New time",
        "change": "Change",
        "nodes": "Kernels of",
    },
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With --profile, both models are run and their kernels are timed."
    parser.add_argument("old", metavar="OLD", help="an ONNX file, or a file of bench --save")
    parser.add_argument("new", metavar="NEW", help="another of the same kind")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    shared.add_dim_argument(parser)
    shared.add_option_arguments(parser)


def _shorten(names: str) -> str:
    cut = names.find(", ", MAX_NAMES_WIDTH // 2)
    return names if len(names) <= MAX_NAMES_WIDTH or cut < 0 else names[:cut] + ", ..."


def _condensed(name: str, table: Table) -> Table:
    """Rows that differ only in their nodes' names, as those of like layers do, become one."""
    if name not in NAME_COLUMNS:
        return table
    names = NAME_COLUMNS[name]
    others = [column for column in HEADERS[name] if column not in (names, "count")]
    groups = collections.defaultdict(list)
    for row in table:
        groups[tuple(row[column] for column in others)].append(row[names])
    rows = ((*key, len(group), _shorten(", ".join(group))) for key, group in groups.items())
    return Table(" ".join([*others, "count", names]), rows)


def main(arguments: argparse.Namespace) -> int:
    report = clusterjit.diff(
        arguments.old, arguments.new, dims=dict(arguments.dim or []), **shared.options(arguments)
    )
    if arguments.json:
        tables.print_json(report)
        return 0
    display.print_line(f"Old: {arguments.old}\nNew: {arguments.new}")
    for name, table in report.items():
        limit = None if name in ("summary", "settings") else MAX_ROWS
        tables.print_table(_condensed(name, table), HEADERS[name], limit)
    structure = [name for name in ("ops", "clusters", "fusions") if name in report]
    if same := [name for name in structure if not report[name]]:
        display.print_line(f"\nUnchanged: {', '.join(same)}.")
    if "fusions" not in report:
        display.print_line("\nTo compare fusions and kernel times, save both runs with --profile.")
    return 0
