"""Explains what would be clustered and compiled, and why not the rest."""

import argparse

import clusterjit
from clusterjit._text import inspection
from clusterjit.cli import arguments as shared
from clusterjit.cli import display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "follow one node to the pass that removed it, or to its cluster and kernels"
    parser.add_argument("--node", metavar="NAME", help=text)
    shared.add_analysis_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    dims = dict(arguments.dim or [])
    analysis = clusterjit.analyze(arguments.model, dims=dims, **shared.options(arguments))
    form = "json" if arguments.json else "text"
    display.print_line(inspection.explanation_of(analysis, arguments.node, form))
    if analysis.invalid:
        raise clusterjit.ModelError(analysis.unrunnable)
    return 0
