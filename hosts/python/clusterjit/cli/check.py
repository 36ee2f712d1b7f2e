"""Compares the compiled result with a reference, and names the first node that differs."""

import argparse
import dataclasses
import json

import clusterjit
from clusterjit.cli import arguments as shared
from clusterjit.cli import display


def _tolerance(text: str) -> float:
    if not float(text) >= 0:
        raise ValueError(text)
    return float(text)


_tolerance.__name__ = "tolerance"  # argparse says "invalid tolerance value".


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--reference",
        choices=["evaluator", "onnxruntime"],
        default="evaluator",
        help="what to compare with (default: evaluator)",
    )
    parser.add_argument(
        "--tolerance",
        type=_tolerance,
        metavar="X",
        help="the error allowed, over a tensor's largest value (default for float32: 1e-4)",
    )
    shared.add_model_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    from clusterjit import check

    options = shared.options(arguments)
    with clusterjit.InferenceSession(arguments.model, **options) as session:
        feeds = shared.inputs(arguments, session)
    with display.compile_progress() as on_compile:
        result = check.check_model(
            arguments.model,
            feeds,
            reference=arguments.reference,
            tolerance=arguments.tolerance,
            on_compile=on_compile,
            **options,
        )

    if arguments.json:
        print(json.dumps({"passed": result.passed, **dataclasses.asdict(result)}, indent=2))
        return 0 if result.passed else 1

    display.print_line(
        f"{arguments.model} {'matches' if result.passed else 'differs from'} "
        f"{'ONNX Runtime' if arguments.reference == 'onnxruntime' else 'the evaluator'}; "
        f"{display.count(result.compiled_clusters, 'cluster')} ran compiled code"
    )
    rows = [(c.name, f"{c.error:.2g}", c.mismatch or "matches") for c in result.outputs]
    display.print_table(["Output", ">Error", "Result"], rows)
    if culprit := result.first_difference:
        display.print_line(
            f"\nThe first node that differs is '{culprit.node}' ({culprit.op}): {culprit.detail}"
        )
    return 0 if result.passed else 1
