"""Writes a simplified model as standard ONNX, with a workbook of what was done."""

import argparse
import json
import os

from clusterjit import _native
from clusterjit._base.rewriting import rewrite
from clusterjit.cli import display
from clusterjit.errors import OptionError
from clusterjit.optimize import _report, _workbook_path

USAGE = "%(prog)s MODEL -o OUT.onnx [OPTION...]\n       %(prog)s --list-patterns"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    switch = argparse.BooleanOptionalAction
    add("model", nargs="?", metavar="MODEL", help="an ONNX file")
    add("-o", "--output", metavar="OUT.onnx", help="the file to write, which may be MODEL")
    add("--opset", type=int, metavar="N", help="convert to this opset first")
    add("--disable", action="append", metavar="NAME,...", help="patterns to leave out")
    add("--only", action="append", metavar="NAME,...", help="the only patterns to run")
    add("--list-patterns", action="store_true", help="list the patterns, and do nothing else")
    add("--decompose-einsum", action="store_true", help="spell out each Einsum as plain ops")
    add("--decompose-contrib", action="store_true", help="spell out ONNX Runtime's own ops")
    add(
        "--trust-dim-names",
        action=switch,
        default=True,
        help="take dimensions of the inputs that share a name to be equal (default: yes)",
    )
    add(
        "--external-data",
        action=switch,
        help="keep the weights in OUT.onnx.data (default: if MODEL does so, or is over 2 GB)",
    )
    add("--workbook", action=switch, default=True, help="write OUT.xlsx (default: yes)")
    add("--json", action="store_true", help="print the result as JSON")


def list_patterns(as_json: bool) -> None:
    patterns = _native.optimization_patterns()
    if as_json:
        keys = ("name", "summary", "first_opset", "default")
        print(json.dumps([dict(zip(keys, row, strict=True)) for row in patterns], indent=2))
        return
    rows = [
        (name, opset, summary + ("" if is_default else " (off by default)"))
        for name, summary, opset, is_default in patterns
    ]
    display.print_table(["Pattern", ">From opset", "What it does"], rows)


def main(arguments: argparse.Namespace) -> int:
    if arguments.list_patterns:
        list_patterns(arguments.json)
        return 0
    if not arguments.model or not arguments.output:
        raise OptionError("optimize needs MODEL and -o OUT.onnx")
    sheets = _workbook_path(arguments.model, arguments.output) if arguments.workbook else None
    result, optimization = rewrite(
        arguments.model,
        arguments.output,
        opset=arguments.opset,
        disable=arguments.disable or (),
        only=arguments.only,
        decompose_einsum=arguments.decompose_einsum,
        decompose_contrib=arguments.decompose_contrib,
        trust_dim_names=arguments.trust_dim_names,
        external_data=arguments.external_data,
    )
    files = [arguments.output]
    if optimization.build_stats:
        stats = {entry.key: entry.text for entry in optimization.build_stats}
        files.append(
            os.path.join(os.path.dirname(os.fsdecode(result)), stats["external_data_file"])
        )
    if sheets:
        _report(result, optimization).save(sheets)
        files.append(str(sheets))

    columns = ("pattern", "instances", "removed", "added")
    totals = [[getattr(total, column) for column in columns] for total in optimization.stats_agg]
    if arguments.json:
        summary = {
            "files": files,
            "nodes_before": optimization.nodes_before,
            "nodes_after": optimization.nodes_after,
            "patterns": [dict(zip(columns, total, strict=True)) for total in totals],
        }
        print(json.dumps(summary, indent=2))
        return 0
    display.print_line(
        f"{arguments.model}: {display.count(optimization.nodes_before, 'node')} became "
        f"{optimization.nodes_after}. Wrote {', '.join(files)}"
    )
    display.print_table(["Pattern", ">Instances", ">Removed", ">Added"], totals)
    return 0
