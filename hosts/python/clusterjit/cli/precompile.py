"""Fills a cache with a model's code ahead of time, for any shapes and for other CPUs."""

import argparse
import json
from typing import Any

import clusterjit
from clusterjit import cache
from clusterjit.cli import arguments as shared
from clusterjit.cli import display


def _extents(text: str) -> tuple[str, list[int]]:
    name, _, extents = text.rpartition("=")
    if not name or not all(extent.isdecimal() for extent in extents.split(",")):
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=N or NAME=N,N...")
    return name, [int(extent) for extent in extents.split(",")]


def add_shape_arguments(parser: argparse.ArgumentParser, takes_logs: bool = True) -> None:
    group = parser.add_argument_group("inputs", "Those that are not given are drawn at random.")
    shared.add_input_file_arguments(group)
    group.add_argument(
        "--dim",
        type=_extents,
        action="append",
        metavar="NAME=N[,N...]",
        help="the extents of named shapes, in every combination (default: 1, if any is named)",
    )
    if not takes_logs:
        return
    group.add_argument(
        "--from-log",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="activity logs: take what their runs of the model needed",
    )


def deployment(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of `precompile`, `verify_model` and `export`."""
    inputs = {}
    if arguments.input or arguments.inputs:
        with clusterjit.InferenceSession(arguments.model, compile_mode="auto") as session:
            inputs = shared.given_inputs(arguments, session)
    dims: dict[str, list[int]] = {}
    for name, extents in arguments.dim or []:
        dims.setdefault(name, []).extend(extents)
    logs = {"from_log": arguments.from_log} if "from_log" in arguments else {}
    return {"dims": dims, "inputs": inputs, **logs, **shared.options(arguments)}


def print_problems(problems: list[cache.Problem], heading: str) -> None:
    display.print_table(["Cluster", "Signature", heading], problems)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "--cpu takes a list, such as x86-64-v3,x86-64-v4, whatever this machine runs."
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_shape_arguments(parser)
    shared.add_option_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    with display.compile_progress() as on_compile:
        result = cache.precompile(arguments.model, on_compile=on_compile, **deployment(arguments))
    if arguments.json:
        entries = [entry._asdict() for entry in result.entries]
        gaps = [gap._asdict() for gap in result.gaps]
        print(json.dumps({"entries": entries, "gaps": gaps}, indent=2))
        return 0
    compiled = sum(entry.compiled for entry in result.entries)
    display.print_line(
        f"{arguments.model}: {display.count(len(result.entries), 'executable')}, "
        f"{compiled} compiled and {len(result.entries) - compiled} already cached"
    )
    display.print_table(
        ["Cluster", "CPU", "Source", "Signature"],
        [
            (entry.cluster, entry.cpu, "compiled" if entry.compiled else "cached", entry.signature)
            for entry in result.entries
        ],
    )
    print_problems(result.gaps, "Not covered")
    return 0
