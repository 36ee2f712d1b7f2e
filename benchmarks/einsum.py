"""Times clusterjit.einsum beside NumPy, opt_einsum, PyTorch, ONNX Runtime and XLA.

Each result is checked against NumPy's in float64 before it is timed. A ratio is the fastest peer's
time over clusterjit's, so above 1 is a win. The engine `timed` is clusterjit's timed search.
"""

import argparse
import json
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence

from benchmarks import einsum_report, page, report
from benchmarks.einsum_cases import EQUATIONS
from benchmarks.einsum_engines import ENGINES, OURS
from benchmarks.report import Row

DTYPES = ("float32", "float64")
ROUNDS = 3
SECONDS = 0.02


def measure(
    threads: int,
    engines: Sequence[str] = tuple(ENGINES),
    names: Sequence[str] = tuple(EQUATIONS),
    dtypes: Sequence[str] = DTYPES,
    rounds: int = ROUNDS,
    seconds: float = SECONDS,
) -> Iterator[Row]:
    """In one new process, with an empty cache."""
    arguments = {"threads": threads, "engines": engines, "names": names, "dtypes": dtypes}
    text = json.dumps(arguments | {"rounds": rounds, "seconds": seconds})
    command = [sys.executable, "-m", "benchmarks.einsum_measure", text]
    pools = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], str(threads))
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | pools | {"XDG_CACHE_HOME": cache}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            for line in process.stdout or ():
                row: Row = json.loads(line)
                times = ", ".join(f"{e} {report.duration(t)}" for e, t in row["seconds"].items())
                print(f"{row['name']}, {row['dtype']}, threads={threads}: {times}", file=sys.stderr)
                yield row
    if process.returncode:
        raise OSError(f"the process that times the equations ended with {process.returncode}")


def has_failed(rows: list[Row]) -> bool:
    return any(engine in row["failures"] for row in rows for engine in OURS)


def _parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench equations", description=__doc__, epilog=f"cases: {' '.join(EQUATIONS)}"
    )

    def texts(text: str) -> list[str]:
        return text.split(",")

    def numbers(text: str) -> list[int]:
        return sorted(set(map(int, texts(text))))

    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="cases, listed below (default: all)")
    add("--threads", type=numbers, default=[1], help="for example 1,2 (default: 1)")
    add("--engines", type=texts, default=",".join(ENGINES), help="default: %(default)s")
    add("--dtypes", type=texts, default=",".join(DTYPES), help="default: %(default)s")
    add("--rounds", type=int, default=ROUNDS, help="of which the best counts (default: 3)")
    add("--seconds", type=float, default=SECONDS, help="of calls in each round (default: 0.02)")
    add("--json", type=pathlib.Path, metavar="FILE", help="also write the measurements there")
    add(
        "--from", type=pathlib.Path, nargs="+", dest="saved", metavar="FILE", help="show saved runs"
    )
    add("--write", action="store_true", help="rewrite docs/benchmarks.md's einsum table")
    options = parser.parse_args(words)
    for kind, given, known in [
        ("case", options.names, tuple(EQUATIONS)),
        ("engine", options.engines, tuple(ENGINES)),
        ("type", options.dtypes, DTYPES),
    ]:
        if unknown := set(given) - set(known):
            parser.error(f"no {kind} is called {', '.join(sorted(unknown))}")
    cores = len(os.sched_getaffinity(0))
    if not all(1 <= threads <= cores for threads in options.threads):
        parser.error(f"--threads must be from 1 to {cores}, the cores of this machine")
    if options.rounds < 1 or not options.seconds >= 0:
        parser.error("--rounds must be positive, and --seconds not negative")
    if options.saved and (options.names or options.json):
        parser.error("--from measures nothing, so it takes no names and no --json")
    return options


def _measure_all(options: argparse.Namespace) -> Row:
    run: Row = {"cpu": report.describe_cpu(), "equations": []}
    names = options.names or list(EQUATIONS)
    for threads in options.threads:
        rounds, seconds = options.rounds, options.seconds
        for row in measure(threads, options.engines, names, options.dtypes, rounds, seconds):
            run["equations"].append(row)
            if options.json:  # After each row, so that an interrupted run leaves what it has.
                page.replace_file(options.json, json.dumps(run, indent=2) + "\n")
    return run


def _read_runs(paths: list[pathlib.Path]) -> Row:
    """Joins runs of some cases each. Of two rows for one case, the later file's counts."""
    rows: dict[tuple[int, str, int], Row] = {}
    order = list(EQUATIONS)
    for path in paths:
        try:
            run = json.loads(path.read_text(encoding="utf-8"))
            einsum_report.results(run["cpu"], run["equations"])
            rows |= {
                (order.index(r["name"]), r["dtype"], r["threads"]): r for r in run["equations"]
            }
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{path} is not a run that --json saved: {error!r}") from None
    return {"cpu": run["cpu"], "equations": [rows[key] for key in sorted(rows)]}


def main(words: Sequence[str]) -> int:
    options = _parse_arguments(words)
    try:
        run = _read_runs(options.saved) if options.saved else _measure_all(options)
        print(einsum_report.results(run["cpu"], run["equations"]))
        if options.write:
            einsum_report.write(run["cpu"], run["equations"])
    except (OSError, ValueError) as error:
        print(f"./dev bench: error: {error}", file=sys.stderr)
        return 1
    return int(has_failed(run["equations"]))
