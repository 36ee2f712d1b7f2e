"""Measures a model's latency and start-up, and profiles its kernels."""

import argparse
import json
import logging
import math
import pathlib
import re
from typing import Any

import clusterjit
from clusterjit import _native
from clusterjit._reports import profile as _profile
from clusterjit._reports import saved_runs, scaling
from clusterjit._reports.saved_runs import Run
from clusterjit.cli import activity, baseline, display, kernel_profile, output_files, timing
from clusterjit.cli import arguments as shared
from clusterjit.cli.engines import ENGINES, Engine, thread_count
from clusterjit.metadata import describe_value
from clusterjit.session import resolve_options

PEERS = [name for name in ENGINES if name not in ("clusterjit", "exported")]


def _peers(text: str) -> list[str]:
    for name in text.split(","):
        if name not in PEERS:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(PEERS)}")
    return text.split(",")


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a number from 0 up")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_file(flag: str, text: str) -> None:
        parser.add_argument(flag, type=pathlib.Path, metavar="FILE", help=text)

    def add_amount(flag: str, unit: str, default: float, text: str) -> None:
        text += " (default: %(default)s)"
        parser.add_argument(flag, type=_amount, default=default, metavar=unit, help=text)

    parser.epilog = "With --profile, it lists each kernel's time, GFLOP/s, GB/s and source nodes."
    parser.add_argument(
        "--compare",
        type=_peers,
        action="extend",
        default=[],
        metavar="ENGINE[,ENGINE...]",
        help=f"time these too: {', '.join(PEERS)}",
    )
    parser.add_argument("--exported", metavar="FOLDER", help="time this export of the model too")
    add_amount("--seconds", "S", 1, "how long to call each engine")
    parser.add_argument("--no-start", action="store_true", help="do not time cold and warm start")
    add_file("--trace", "write the kernel calls as a Chrome trace")
    add_file("--save", "keep this run, as JSON")
    add_file("--baseline", "compare with a saved run, and exit with 1 on a regression")
    add_amount("--threshold", "PERCENT", 10, "how much the median latency may grow")
    add_amount("--start-threshold", "PERCENT", 50, "how much a start may grow")
    shared.add_model_arguments(parser)


def _refuse_overwriting(arguments: argparse.Namespace) -> None:
    inputs = [arguments.inputs, *(path for _, path in arguments.input or [])]
    kept = {pathlib.Path(arguments.model).resolve(): "the model"}
    kept |= {path.resolve(): "an input" for path in inputs if path}
    for flag, path in [("--save", arguments.save), ("--trace", arguments.trace)]:
        if path and path.resolve() in kept:
            raise clusterjit.OptionError(f"{flag} would overwrite {kept[path.resolve()]}, {path}")
        kept |= {
            run.resolve(): "a saved run" for run in (arguments.save, arguments.baseline) if run
        }


def _cpu_name() -> str:
    names = re.findall(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    return str(names[0]) if names else "an unknown CPU"


def _model_of(engine: str, arguments: argparse.Namespace) -> str:
    return str(arguments.exported if engine == "exported" else arguments.model)


def _open_peer(
    engine: Engine, model: str, feeds: dict[str, Any], options: dict[str, Any], ours: dict[str, Any]
) -> tuple[Any, Run]:
    """Its session, warmed up, and its version and how its outputs differ from `ours`."""
    from clusterjit import check

    version = engine.load()
    try:
        peer = engine.open(model, feeds, options)
        theirs = peer.run(list(ours), feeds)
    except Exception as error:  # Their exceptions have no common base.
        raise clusterjit.RunError(f"{engine.title} cannot run {model}: {error}") from None
    compared = map(check.compare, ours, ours.values(), theirs)
    mismatches = {output.name: output.mismatch for output in compared if output.mismatch}
    for name, mismatch in mismatches.items():
        logging.warning(display.printable(f"output '{name}' is not {engine.title}'s: {mismatch}"))
    return peer, {"version": version, "mismatches": mismatches}


def _open_declared(
    model: str, feeds: dict[str, Any], options: dict[str, Any], ours: dict[str, Any]
) -> tuple[clusterjit.InferenceSession, Run]:
    """A session at the declared precision, warmed up, and how far `ours` are from its outputs."""
    from clusterjit import check

    declared: dict[str, Any] = {"precision": "declared", "compile_mode": "strict"}
    session = clusterjit.InferenceSession(model, **(options | declared))
    compared = map(check.compare, ours, ours.values(), session.run(list(ours), feeds))
    return session, {"errors": {output.name: output.error for output in compared}}


def _time_calls(
    arguments: argparse.Namespace, options: dict[str, Any], old: Run | None
) -> tuple[Run, dict[str, Any]]:
    """The run so far, and the inputs."""
    with display.compile_progress() as on_compile:
        session = clusterjit.InferenceSession(arguments.model, on_compile=on_compile, **options)
        feeds, _ = shared.with_inputs(arguments, session, session.warmup)
        engines: Run = {"clusterjit": {"version": clusterjit.__version__}}
        run: Run = {
            "format": saved_runs.FORMAT,
            "version": saved_runs.VERSION,
            "model": arguments.model,
            "inputs": {name: describe_value(value) for name, value in feeds.items()},
            "threads": thread_count(options),
            "cpu": _cpu_name(),
            "options": session.options(),
            "compiler": _native.compiler_identity(),
            "clustering": activity.as_json(session.clustering()),
            "engines": engines,
        }
        if old:
            baseline.check_comparable(arguments.baseline, old, run)
    with session:
        names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, feeds), strict=True))
        calls: dict[str, Any] = {"clusterjit": session.run}
        for name in dict.fromkeys(["exported"] * bool(arguments.exported) + arguments.compare):
            peer, engines[name] = _open_peer(
                ENGINES[name], _model_of(name, arguments), feeds, options, outputs
            )
            calls[name] = peer.run
        if run["options"]["precision"] in ("bf16", "int8"):
            declared, run["declared"] = _open_declared(arguments.model, feeds, options, outputs)
            calls["declared"] = declared.run
        for name, latency in timing.latencies(calls, feeds, arguments.seconds).items():
            (run if name == "declared" else engines)[name] |= latency
    return run, feeds


def _print_run(run: Run) -> None:
    display.print_line(f"{run['model']}: {display.count(run['threads'], 'thread')} of {run['cpu']}")
    display.print_table(["Input", "Type"], run["inputs"].items(), wrap=False)
    columns = {
        "median_seconds": ">Median",
        "p10_seconds": ">10%",
        "p90_seconds": ">90%",
        "calls": ">Calls",
        "cold_start_seconds": ">Cold start",
        "warm_start_seconds": ">Warm start",
        "peak_bytes": ">Peak memory",
    }
    engines = run["engines"]
    keys = [key for key in columns if key in engines["clusterjit"]]

    def cell(key: str, value: float) -> object:
        if key.endswith("_seconds"):
            return display.duration(value)
        return f"{value / 2**20:.0f} MiB" if key.endswith("_bytes") else value

    rows = [
        [ENGINES[name].title, *(cell(key, e[key]) for key in keys)] for name, e in engines.items()
    ]
    display.print_table(["Engine", *(columns[key] for key in keys)], rows, wrap=False)
    for position, name in enumerate(name for name in engines if name != "clusterjit"):
        ratio = engines[name]["median_seconds"] / engines["clusterjit"]["median_seconds"]
        text = f"{ENGINES[name].title} takes {ratio:.2f} times as long as clusterjit."
        display.print_line(text if position else "\n" + text)
    if declared := run.get("declared"):
        ratio = declared["median_seconds"] / engines["clusterjit"]["median_seconds"]
        display.print_line(
            f"\nAt its declared precision the model takes {ratio:.2f} times as long. Outputs differ "
            f"by up to {max(declared['errors'].values(), default=0):.2g} of their largest value."
        )
    kernel_profile.print_kernels(run.get("kernels", []))
    kernel_profile.print_scaling(run.get("scaling", []))
    baseline.print_changes(run.get("changes", []))


def main(arguments: argparse.Namespace) -> int:
    _refuse_overwriting(arguments)
    old = saved_runs.read(arguments.baseline) if arguments.baseline else None
    wants_kernels = resolve_options(shared.options(arguments)).get("profile") == "true"
    # Recording costs time, so it gets a session of its own.
    options: dict[str, Any] = shared.options(arguments) | {"profile": False}
    run, feeds = _time_calls(arguments, options, old)
    if not arguments.no_start:
        for name, engine in run["engines"].items():
            engine |= timing.starts(name, _model_of(name, arguments), feeds, options)
    if wants_kernels or arguments.trace:
        options["profile"] = True
        with clusterjit.InferenceSession(arguments.model, **options) as session:
            calls = _profile.record(session, feeds, arguments.seconds)
        if wants_kernels:
            run["kernels"] = _profile.summarize(calls)
            run["scaling"] = scaling.measure(arguments.model, feeds, options, arguments.seconds)
    if old:
        run["changes"] = baseline.compare(old, run, arguments.threshold, arguments.start_threshold)
    regressed = any(change["regressed"] for change in run.get("changes", []))

    try:
        if arguments.json:
            print(json.dumps(run, indent=2))
        else:
            _print_run(run)
    finally:  # A closed pipe must not lose the files.
        is_baseline = (
            old and arguments.save and arguments.save.resolve() == arguments.baseline.resolve()
        )
        if regressed and is_baseline:
            logging.warning("the baseline is kept, since this run is a regression")
        elif arguments.save:
            output_files.write_json(arguments.save, run)
        if arguments.trace:
            output_files.write_json(arguments.trace, kernel_profile.chrome_trace(calls))
    return 1 if regressed else 0
