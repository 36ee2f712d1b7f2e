"""Times ONNX Runtime with clusterjit's provider beside plain ONNX Runtime, and prints tables.

A ratio is plain ONNX Runtime's time over that with the provider, so above 1 is a win.
"""

import argparse
import pathlib
import statistics
import sys
import tempfile

from benchmarks import report
from benchmarks.__main__ import measure_latency
from benchmarks.cases import CASES, Case

ENGINES = ["onnxruntime", "provider"]


def measure_case(case: Case, options: argparse.Namespace) -> list[dict[str, float]]:
    """Each engine's seconds, for each number of threads."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        model, inputs = case.write(pathlib.Path(folder))
        for threads in options.threads:
            row = measure_latency(
                ENGINES,
                {},
                model=str(model),
                inputs=str(inputs),
                threads=threads,
                tolerance=case.tolerance,
                rounds=options.rounds,
                seconds=options.seconds,
            )
            if row["failures"]:
                sys.exit(f"{case.name} was not measured: {row['failures']}")
            times.append(row["seconds"])
    return times


def suite_table(suite: str, cases: list[Case], options: argparse.Namespace) -> str:
    rows = [[suite]]
    for threads in options.threads:
        rows[0] += [f"Plain, {report.on_threads(threads)}", "Provider", "Ratio"]
    ratios = []
    for case in cases:
        rows.append([case.name])
        times = [(t["onnxruntime"], t["provider"]) for t in measure_case(case, options)]
        ratios.append([plain / ours for plain, ours in times])
        for plain, ours in times:
            rows[-1] += [report.duration(plain), report.duration(ours), f"{plain / ours:.2f}×"]
        print(" ".join(rows[-1]), file=sys.stderr)
    rows.append(["Geometric mean"])
    for column in zip(*ratios, strict=True):
        rows[-1] += ["", "", f"{statistics.geometric_mean(column):.2f}×"]
    return report.table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench provider", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="suites or cases of ./dev bench (default: all)")
    add("--threads", type=lambda text: [int(n) for n in text.split(",")], default=[1])
    add("--rounds", type=int, default=3, help="of which the best counts (default: 3)")
    add("--seconds", type=float, default=0.06, help="of calls in each round (default: 0.06)")
    options = parser.parse_args()
    if unknown := set(options.names) - {n for case in CASES for n in (case.name, case.suite)}:
        parser.error(f"no suite or case is called {', '.join(sorted(unknown))}")
    suites: dict[str, list[Case]] = {}
    for case in CASES:
        if not options.names or {case.name, case.suite} & set(options.names):
            suites.setdefault(case.suite, []).append(case)
    print(report.describe_cpu())
    for suite, cases in suites.items():
        print("\n" + suite_table(suite, cases, options), flush=True)


if __name__ == "__main__":
    main()
