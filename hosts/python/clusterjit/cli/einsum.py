"""Plans an einsum, and can time it, export it and draw it."""

import argparse
import json
import pathlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import clusterjit
from clusterjit._base import files
from clusterjit._einsum import request
from clusterjit.cli import arguments as shared
from clusterjit.cli import display

USAGE = "%(prog)s EQUATION --shapes SHAPE,... [OPTION...]"
SECONDS_OF_CALLS = 0.3


def _shapes(text: str) -> list[tuple[int, ...]]:
    shapes = [shape.strip() for shape in text.split(",")]
    extents = [shape.split("x") if shape not in ("", "scalar") else [] for shape in shapes]
    if not all(extent.isdecimal() for shape in extents for extent in shape):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of shapes such as 512x16,16")
    return [tuple(map(int, shape)) for shape in extents]


def _path(text: str) -> list[tuple[int, ...]]:
    entries = [entry.split(":") for entry in text.split(",")]
    if not all(position.isdecimal() for entry in entries for position in entry):
        raise argparse.ArgumentTypeError(f"'{text}' is not a path such as 1:2,0:1")
    return [tuple(map(int, entry)) for entry in entries]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("equation", metavar="EQUATION", help='as in NumPy, for example "ij,jk,kl->il"')
    add("--shapes", type=_shapes, required=True, help="for example 512x16,16,scalar")
    types = sorted(request.TYPES - {"bfloat16"})
    add("--dtype", choices=types, default="float32", metavar="TYPE", help="default: float32")
    add("--strategy", choices=request.STRATEGIES, default="model", help="how a plan is chosen")
    order = parser.add_mutually_exclusive_group().add_argument
    order("--no-optimize", action="store_true", help="multiply from left to right")
    order("--path", type=_path, help="multiply in this order, for example 1:2,0:1")
    add("--time", action="store_true", help="time it beside numpy.einsum, on random operands")
    add("--output", type=pathlib.Path, metavar="FILE.onnx", help="export it without Einsum nodes")
    add("--opset", type=int, metavar="N", help="of the exported model (default: 18)")
    add("--draw", type=pathlib.Path, metavar="FILE", help="draw that model: .svg, .png or .dot")
    add("--json", action="store_true", help="print the result as JSON")
    shared.add_option_arguments(parser)


def _median_seconds(call: Callable[[], object]) -> float:
    samples: list[float] = []
    deadline = time.perf_counter() + SECONDS_OF_CALLS
    while (start := time.perf_counter()) < deadline or not samples:
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def _time(plan: clusterjit.EinsumPlan, keywords: dict[str, Any]) -> dict[str, float]:
    """NumPy gets the plan's path, since its own search can leave a loop that never ends."""
    rng = np.random.default_rng(0)
    try:
        operands = [np.asarray(rng.uniform(-2, 2, s)).astype(plan.dtype) for s in plan.shapes]
    except (MemoryError, ValueError) as error:
        raise clusterjit.OutOfMemoryError(f"cannot make operands to time: {error}") from None

    def ours() -> object:
        return clusterjit.einsum(plan.equation, *operands, **keywords)

    start = time.perf_counter()
    ours()
    times = {"first_call_seconds": time.perf_counter() - start, "seconds": _median_seconds(ours)}
    path = ["einsum_path", *plan.path]
    with np.errstate(all="ignore"):
        theirs = _median_seconds(lambda: np.einsum(plan.equation, *operands, optimize=path))
    return times | {"numpy_seconds": theirs}


def _as_json(plan: clusterjit.EinsumPlan) -> dict[str, Any]:
    def candidate(given: clusterjit.EinsumCandidate) -> dict[str, Any]:
        return given._asdict() | {"steps": [step._asdict() for step in given.steps]}

    return {
        "equation": plan.equation,
        "shapes": plan.shapes,
        "shape": plan.shape,
        "dtype": plan.dtype.name,
        "naive_flops": plan.naive_flops,
        **candidate(plan.chosen),
        "candidates": [candidate(other) for other in plan.candidates],
    }


def main(arguments: argparse.Namespace) -> int:
    keywords = shared.options(arguments) | {
        "dtype": arguments.dtype,
        "strategy": arguments.strategy,
        "optimize": arguments.path or not arguments.no_optimize,
    }
    plan = clusterjit.einsum_plan(arguments.equation, *arguments.shapes, **keywords)
    if arguments.output or arguments.draw:
        model = plan._export(arguments.opset)
        if arguments.draw:
            clusterjit.draw(model, arguments.draw)
        if arguments.output:
            with files.replacing(arguments.output) as file:
                file.write(model)
    times = _time(plan, keywords) if arguments.time else {}
    if arguments.json:
        print(json.dumps(_as_json(plan) | ({"timing": times} if times else {}), indent=2))
        return 0
    display.print_line(str(plan))
    if times:
        first, ours, theirs = map(display.duration, times.values())
        display.print_line(
            f"\nFirst call: {first}. Later calls: {ours}.\n"
            f"numpy.einsum on the same path: {theirs}, "
            f"{times['numpy_seconds'] / times['seconds']:.2f} times as long."
        )
    return 0
