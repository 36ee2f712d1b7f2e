"""Times clusterjit beside its peers on the same graphs, and prints Markdown tables.

Each engine's outputs are checked against ONNX Runtime's before it is timed. A ratio is a peer's
time over clusterjit's, so above 1 is a win. XLA runs only the workloads. A start is the time to
load a model and get its first result in a new process, with an empty (cold) or filled (warm) cache.
"""

import argparse
import json
import os
import pathlib
import subprocess
import sys
import tempfile
from typing import Any

from benchmarks import engines, report
from benchmarks.cases import CASES, MODEL_SUITES, Case


def measure(kind: str, **arguments: Any) -> report.Row:
    command = [sys.executable, "-m", "benchmarks.measure", kind, json.dumps(arguments)]
    # NumPy's own worker threads would spin beside an engine that is starting.
    output = subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    result: report.Row = json.loads(output.splitlines()[-1])
    return result


def measure_starts(name: str, rounds: int, **arguments: Any) -> report.Row:
    pairs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            pairs.append([measure("start", name=name, cache=cache, **arguments) for _ in range(2)])
    cold, warm = (min(runs, key=lambda run: run["seconds"]) for runs in zip(*pairs, strict=True))
    return {"cold": cold, "warm": warm}


def measure_case(case: Case, folder: pathlib.Path, options: argparse.Namespace) -> list[report.Row]:
    model, inputs = case.write(folder)
    is_model = case.suite in MODEL_SUITES
    names = [name for name in options.engines if name != "xla" or not is_model]
    rows = []
    for threads in options.threads:
        shared = {"model": str(model), "inputs": str(inputs), "threads": threads}
        row = {"name": case.name, "suite": case.suite, "threads": threads} | measure(
            "latency",
            names=names,
            tolerance=case.tolerance,
            rounds=options.rounds,
            seconds=options.seconds,
            **shared,
        )
        times = [f"{name} {report.duration(t)}" for name, t in row["seconds"].items()]
        print(f"{case.name}, threads={threads}: {', '.join(times)}", file=sys.stderr)
        wants_start = options.start == "all" or (options.start == "models" and is_model)
        row["start"] = {
            name: measure_starts(name, options.rounds, **shared)
            for name in row["seconds"]
            if wants_start and name != "xla"
        }
        rows.append(row)
    return rows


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
        return [int(number) for number in text.split(",")]

    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="suites or cases, listed below (default: all)")
    add("--threads", type=numbers, default=[1], help="for example 1,2 (default: 1)")
    add("--engines", default=",".join(engines.ENGINES), help="default: %(default)s")
    add("--rounds", type=int, default=3, help="of which the best counts (default: 3)")
    add("--seconds", type=float, default=0.15, help="of calls in each round (default: 0.15)")
    add("--start", choices=["models", "all", "none"], default="models", help="whose start to time")
    add("--json", type=pathlib.Path, metavar="FILE", help="also write the measurements there")
    options = parser.parse_args()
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
    cases, options = parse_arguments()
    rows, lost = [], []
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            try:
                rows += measure_case(case, pathlib.Path(folder), options)
            except subprocess.CalledProcessError as error:
                lost.append(
                    f"{case.name} was not measured: a process ended with {error.returncode}"
                )
    cpu = report.describe_cpu()
    print("\n\n".join([report.markdown(cpu, rows), *lost]))
    if options.json:
        options.json.write_text(json.dumps({"cpu": cpu, "results": rows}, indent=2) + "\n")
    return 1 if lost or any("clusterjit" in row["failures"] for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
