"""Compares the compiled result with a reference, and names the first node that differs."""

import argparse
import dataclasses
import json
from typing import Any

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
    parser.add_argument(
        "--float64",
        action=argparse.BooleanOptionalAction,
        help="measure both sides against a float64 run (default: if they differ)",
    )
    parser.add_argument("--exported", metavar="FOLDER", help="run this export of the model instead")
    shared.add_model_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    from clusterjit import check

    options = shared.options(arguments)
    with (
        display.compile_progress() as on_compile,
        clusterjit.InferenceSession(arguments.model, **options) as session,
    ):

        def compare(feeds: dict[str, Any]) -> check.CheckResult:
            return check.check_model(
                arguments.model,
                feeds,
                reference=arguments.reference,
                tolerance=arguments.tolerance,
                float64=arguments.float64,
                seed=arguments.seed,
                exported=arguments.exported,
                on_compile=on_compile,
                **options,
            )

        _, result = shared.with_inputs(arguments, session, compare)

    if arguments.json:
        print(json.dumps({"passed": result.passed, **dataclasses.asdict(result)}, indent=2))
        return 0 if result.passed else 1

    reference = "ONNX Runtime" if arguments.reference == "onnxruntime" else "the evaluator"
    verdict = f"{'matches' if result.passed else 'differs from'} {reference}"
    clusters = display.count(result.compiled_clusters, "cluster")
    display.print_line(
        f"{arguments.exported} {verdict}"
        if arguments.exported
        else f"{arguments.model} {verdict}; {clusters} ran compiled code"
    )
    if result.random_nodes:
        nodes = display.count(len(result.random_nodes), "random node")
        display.print_line(f"Both sides got the same draws for its {nodes}.")
    exact = [">Ours from float64", ">Reference from float64"] * bool(result.nearer_float64)
    rows = []
    for c in result.outputs:
        errors = [c.error, c.float64_error, c.reference_float64_error][: 1 + len(exact)]
        cells = ("-" if error is None else f"{error:.2g}" for error in errors)
        rows.append((c.name, *cells, c.mismatch or "matches"))
    display.print_table(["Output", ">Error", *exact, "Result"], rows)
    if result.nearer_float64:
        sides = {"compiled": "the compiled code", "reference": reference, "neither": "neither side"}
        display.print_line(f"\nNearer a float64 run: {sides[result.nearer_float64]}.")
    if result.no_float64_run:
        display.print_line(f"\nThe model does not run in float64: {result.no_float64_run}")
    if culprit := result.first_difference:
        display.print_line(
            f"\nThe first node that differs is '{culprit.node}' ({culprit.op}): {culprit.detail}"
        )
    return 0 if result.passed else 1
