"""Writes a workbook or a web page on a model: its graph, FLOPs, clusters and compiles."""

import argparse
import functools

import clusterjit
from clusterjit._base.outputs import checked_output
from clusterjit._reports.report import SUFFIXES
from clusterjit.cli import arguments as shared
from clusterjit.cli import tables

USAGE = "%(prog)s MODEL -o FILE [OPTION...]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With --profile, it also times the kernels, and the page has a roofline plot."
    parser.add_argument(
        "-o", "--output", action="append", metavar="FILE", help="a .xlsx or .html file; may repeat"
    )
    parser.add_argument("--no-run", action="store_true", help="do not run the model")
    shared.add_model_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    outputs = arguments.output or []
    if not outputs and not arguments.json:
        raise clusterjit.OptionError("give -o FILE.xlsx, -o FILE.html or --json")
    for output in outputs:
        checked_output(output, SUFFIXES, [arguments.model])
    has_inputs = arguments.input or arguments.inputs or arguments.seed
    report = clusterjit.report(
        arguments.model,
        inputs=functools.partial(shared.inputs, arguments) if has_inputs else None,
        dims=dict(arguments.dim or []),
        run=not arguments.no_run,
        **shared.options(arguments),
    )
    for output in outputs:
        report.save(output)
    if arguments.json:
        tables.print_json(report)
    return 0
