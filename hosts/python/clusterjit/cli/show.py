"""Prints a model as text, or at a stage of its compilation."""

import argparse

import clusterjit
from clusterjit import _native
from clusterjit._text import inspection
from clusterjit.cli import arguments as shared
from clusterjit.cli import display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--format", choices=inspection.FORMATS, default="text", help="(default: text)")
    add("--stage", choices=_native.analysis_stages(), help="print this stage of compilation")
    shared.add_analysis_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    analysis = clusterjit.analyze(
        arguments.model,
        dims=dict(arguments.dim or []),
        kernels=False,
        stages=[arguments.stage] if arguments.stage else [],
        **shared.options(arguments),
    )
    form = "json" if arguments.json else arguments.format
    display.print_line(inspection.listing_of(analysis, arguments.stage, form))
    if analysis.invalid:
        raise clusterjit.ModelError(analysis.unrunnable)
    return 0
