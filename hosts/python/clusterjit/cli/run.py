"""Runs a model, and prints what was clustered and compiled."""

import argparse
import json
import pathlib
import time
from typing import Any

import numpy as np

import clusterjit
from clusterjit.cli import activity, display, tensor_files
from clusterjit.cli import arguments as shared
from clusterjit.listeners import Event
from clusterjit.metadata import describe_value

PREVIEW_ELEMENTS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=pathlib.Path, metavar="FILE.npz", help="save the outputs")
    parser.add_argument("--brief", action="store_true", help="leave out clusters and histogram")
    shared.add_model_arguments(parser)


def _preview(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return ""
    first = value.ravel()[:PREVIEW_ELEMENTS].tolist()
    text = " ".join(f"{x:.6g}" if isinstance(x, float) else repr(x) for x in first)
    return text + (" ..." if value.size > PREVIEW_ELEMENTS else "")


def main(arguments: argparse.Namespace) -> int:
    if arguments.output and arguments.output.resolve() == pathlib.Path(arguments.model).resolve():
        raise clusterjit.OptionError(f"--output would overwrite the model, {arguments.model}")
    events: list[Event] = []
    with display.compile_progress() as on_compile:
        start = time.perf_counter()
        session = clusterjit.InferenceSession(
            arguments.model,
            listeners=[events.append],
            on_compile=on_compile,
            **shared.options(arguments),
        )
        load_seconds = time.perf_counter() - start
        starts = []

        def run(feeds: dict[str, Any]) -> list[Any]:
            starts.append(time.perf_counter())
            return session.run(None, feeds)

        feeds, results = shared.with_inputs(arguments, session, run)
        run_seconds = time.perf_counter() - starts[0]
        session.wait_for_compiles()
    outputs = {spec.name: value for spec, value in zip(session.get_outputs(), results, strict=True)}
    if arguments.output:
        tensor_files.write_archive(arguments.output, outputs)

    if arguments.json:
        result = {
            "inputs": {name: describe_value(value) for name, value in feeds.items()},
            "outputs": {name: describe_value(value) for name, value in outputs.items()},
            "load_seconds": load_seconds,
            "run_seconds": run_seconds,
            "events": [{type(event).__name__: activity.as_json(event)} for event in events],
            "clustering": activity.as_json(session.clustering()),
            "statistics": activity.as_json(session.stats()),
        }
        print(json.dumps(result, indent=2))
        return 0

    display.print_line(
        f"{arguments.model}: loaded in {display.duration(load_seconds)}, "
        f"first result in {display.duration(run_seconds)}"
    )
    for event in events:
        if isinstance(event, clusterjit.XlaAutoClusteringActivity) and not arguments.brief:
            activity.print_clusters(event.summary)
            activity.print_histogram(event.summary)
            activity.print_reasons(session.clustering())
    activity.print_events(events)
    rows = [(name, describe_value(value), _preview(value)) for name, value in outputs.items()]
    display.print_table(["Output", "Type", "Values"], rows)
    return 0
