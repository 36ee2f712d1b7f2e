"""Times clusterjit beside its peers on the same graphs, and prints Markdown tables.

Each engine's outputs are checked against ONNX Runtime's before it is timed. A ratio is a peer's
time over clusterjit's, so above 1 is a win. XLA runs only the workloads. A start is the time to
load a model and get its first result in a new process, with an empty (cold) or filled (warm) cache.

The `einsum` suite ends with a table of equations for clusterjit.einsum. `./dev bench equations`
runs that table alone, and has a --help of its own.
"""

import argparse
import json
import os
import pathlib
import signal
import subprocess
import sys
import tempfile
from typing import Any

from benchmarks import (
    einsum,
    einsum_engines,
    einsum_report,
    engines,
    page,
    report,
    roofline,
)
from benchmarks.cases import CASES, MODEL_SUITES, QUANTIZED_SUITES, Case


def measure(kind: str, **arguments: Any) -> report.Row:
    command = [sys.executable, "-m", "benchmarks.measure", kind, json.dumps(arguments)]
    # NumPy's own worker threads would spin beside an engine that is starting.
    output = subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    result: report.Row = json.loads(output.splitlines()[-1])
    return result


def measure_latency(names: list[str], too_slow: dict[str, str], **arguments: Any) -> report.Row:
    """Adds to `too_slow` each peer whose first call does not return in time, and leaves those out."""
    while True:
        try:
            row = measure("latency", names=names, skipped=too_slow, **arguments)
        except subprocess.CalledProcessError as error:
            if error.returncode != -signal.SIGALRM:
                raise
            too_slow[error.output.splitlines()[-1].decode()] = "its first call took too long"
        else:
            return row


def measure_starts(name: str, **arguments: Any) -> report.Row:
    with tempfile.TemporaryDirectory() as cache:
        cold = measure("start", name=name, cache=cache, **arguments)
        if name == "onnxruntime":  # It has no cache.
            return {"cold": cold, "warm": cold}
        return {"cold": cold, "warm": measure("start", name=name, cache=cache, **arguments)}


def measure_case(
    case: Case, folder: pathlib.Path, options: argparse.Namespace, started: set[pathlib.Path]
) -> list[report.Row]:
    """`started` holds the model files whose start has been timed, which happens once for each."""
    model, inputs = case.write(folder)
    work = roofline.count_work(model, inputs)
    is_model = case.suite in MODEL_SUITES
    wants_start = options.start == "all" or (options.start == "models" and is_model)
    names = [
        name
        for name in options.engines
        if name != "xla" or case.suite not in (*MODEL_SUITES, *QUANTIZED_SUITES)
    ]
    rows = []
    too_slow: dict[str, str] = {}
    for threads in options.threads:
        shared = {"model": str(model), "inputs": str(inputs), "threads": threads}
        row = {"name": case.name, "suite": case.suite, "threads": threads} | measure_latency(
            names,
            too_slow,
            tolerance=case.tolerance,
            rounds=options.rounds,
            seconds=options.seconds,
            **shared,
        )
        row |= {"work": work, "peaks": roofline.measure_peaks(work, threads), "start": {}}
        times = [f"{name} {report.duration(t)}" for name, t in row["seconds"].items()]
        print(f"{case.name}, threads={threads}: {', '.join(times)}", file=sys.stderr)
        if wants_start and model not in started:
            started.add(model)
            row["start"] = {n: measure_starts(n, **shared) for n in row["seconds"] if n != "xla"}
        rows.append(row)
    return rows


def measure_cases(cases: list[Case], options: argparse.Namespace) -> report.Row:
    run: report.Row = {"cpu": report.describe_cpu(), "results": [], "lost": []}
    started: set[pathlib.Path] = set()
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            try:
                run["results"] += measure_case(case, pathlib.Path(folder), options, started)
            except subprocess.CalledProcessError as error:
                cause = f"a process ended with {error.returncode}"
                run["lost"].append(f"{case.name} was not measured: {cause}")
        if options.json:  # After each case, so that an interrupted run leaves what it has.
            page.replace_file(options.json, json.dumps(run, indent=2) + "\n")
    if not options.names or "einsum" in options.names:
        names = [
            n for n in einsum_engines.ENGINES if n in options.engines or n not in engines.ENGINES
        ]
        run["equations"] = [row for n in options.threads for row in einsum.measure(n, names)]
        if options.json:
            page.replace_file(options.json, json.dumps(run, indent=2) + "\n")
    return run


def read_run(path: pathlib.Path) -> report.Row:
    try:
        run: report.Row = json.loads(path.read_text(encoding="utf-8"))
        page.results(run)
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is not a run that --json saved: {error!r}") from None
    return run


def parse_arguments() -> tuple[list[Case], argparse.Namespace]:
    suites: dict[str, list[str]] = {}
    for case in CASES:
        suites.setdefault(case.suite, []).append(case.name)
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="\n".join(f"{suite}: {' '.join(names)}" for suite, names in suites.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def numbers(text: str) -> list[int]:
        return sorted({int(number) for number in text.split(",")})

    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="suites or cases, listed below (default: all)")
    add("--threads", type=numbers, default=[1], help="for example 1,2 (default: 1)")
    add("--engines", default=",".join(engines.ENGINES), help="default: %(default)s")
    add("--rounds", type=int, default=3, help="of which the best counts (default: 3)")
    add("--seconds", type=float, default=0.06, help="of calls in each round (default: 0.06)")
    add("--start", choices=["models", "all", "none"], default="models", help="whose start to time")
    add("--json", type=pathlib.Path, metavar="FILE", help="also write the measurements there")
    add("--from", type=pathlib.Path, dest="saved", metavar="FILE", help="show a saved run instead")
    add("--write", action="store_true", help="rewrite the manual's figures, tables and chart")
    options = parser.parse_args()
    if options.saved and (options.names or options.json):
        parser.error("--from measures nothing, so it takes no names and no --json")
    options.engines = options.engines.split(",")

    if unknown := set(options.names) - {*suites, *(case.name for case in CASES)}:
        parser.error(f"no suite or case is called {', '.join(sorted(unknown))}")
    if unknown := set(options.engines) - set(engines.ENGINES):
        parser.error(f"no engine is called {', '.join(sorted(unknown))}")
    cores = len(os.sched_getaffinity(0))
    if not all(1 <= threads <= cores for threads in options.threads):
        parser.error(f"--threads must be from 1 to {cores}, the cores of this machine")
    if options.rounds < 1 or not options.seconds >= 0:
        parser.error("--rounds must be positive, and --seconds not negative")
    names = options.names or suites
    return [case for case in CASES if case.name in names or case.suite in names], options


def main() -> int:
    if sys.argv[1:2] == ["equations"]:
        return einsum.main(sys.argv[2:])
    cases, options = parse_arguments()
    try:
        run = read_run(options.saved) if options.saved else measure_cases(cases, options)
        print(page.results(run))
        if options.write and run["results"]:
            page.write(run)
        if equations := run.get("equations", []):
            print("\n### clusterjit.einsum\n\n" + einsum_report.results(run["cpu"], equations))
            if options.write:
                einsum_report.write(run["cpu"], equations)
    except (OSError, ValueError) as error:
        print(f"./dev bench: error: {error}", file=sys.stderr)
        return 1
    failed = any("clusterjit" in row["failures"] for row in run["results"])
    return 1 if run["lost"] or failed or einsum.has_failed(equations) else 0


if __name__ == "__main__":
    sys.exit(main())
