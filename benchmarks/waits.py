"""Times what a new user waits for: opening a model with an empty cache, then twelve requests.

./dev bench waits [CASE...] [--threads 1,2]

Their shapes change, and the options are the defaults. Each engine has a new process, and the best
of the rounds counts. A ratio is clusterjit's time over ONNX Runtime's, so below 1 is a win.
"""

import concurrent.futures
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import numpy as np

from benchmarks import arguments, cases, engines, report
from benchmarks.workloads import Feeds

SIZES = [4, 8, 1, 6, 3, 9, 2, 7, 5, 8, 4, 1]


def _pixels(name: str, batch: int, height: int, width: int) -> Feeds:
    return {name: np.random.default_rng(0).random((batch, 3, height, width), np.float32) - 0.5}


def _phonemes(length: int) -> Feeds:
    return {
        "input": np.random.default_rng(0).integers(5, 100, (1, length)),
        "input_lengths": np.array([length]),
        "scales": np.array([0, 1, 0], np.float32),
    }


# Each model's request of a size from 1 to 9.
REQUESTS: dict[str, Callable[[int], Feeds]] = {
    "ocr-detector": lambda n: _pixels("x", 1, 320 + 32 * n, 800 - 32 * n),
    "ocr-recogniser": lambda n: _pixels("x", 1 + n % 4, 48, 200 + 37 * n),
    "piper": lambda n: _phonemes(15 + 9 * n),
    "resnet50": lambda n: _pixels("pixel_values", 1 + n % 2, 224, 224),
    "minilm": lambda n: cases.sentences(1, 23 * n),
    "smollm2-4bit": lambda n: cases.smollm2(11 * n, 0),
}
REQUESTS |= {
    "resnet50-qdq": REQUESTS["resnet50"],
    "minilm-published-int8": REQUESTS["minilm"],
    "minilm-4bit-level4": REQUESTS["minilm"],
}


def serve(engine: str, name: str, path: str, threads: int) -> list[float]:
    """Each request's time. The first includes opening the model."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    requests = [REQUESTS[name](size) for size in SIZES]
    engines.load(engine)
    feeds: Feeds = {}
    with tempfile.TemporaryDirectory() as cache:
        marks = [time.perf_counter()]
        call = engines.prepare(engine, path, feeds, threads, cache)
        for request in requests:
            feeds.update(request)
            call()
            marks.append(time.perf_counter())
        del call
    return [float(seconds) for seconds in np.diff(marks)]


def measure(name: str, threads: int, rounds: int) -> list[list[float]]:
    """clusterjit's times, then ONNX Runtime's."""
    path, context = str(cases.fetch(name)), multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        timed = [
            [
                pool.submit(serve, e, name, path, threads).result()
                for e in ("clusterjit", "onnxruntime")
            ]
            for _ in range(rounds)
        ]
    return [min(runs, key=sum) for runs in zip(*timed, strict=True)]


def table(names: list[str], threads: int, rounds: int) -> str:
    lines = [[report.on_threads(threads), "First result", "In all", "Ratio", "Worst later request"]]
    ratios = []
    for name in names:
        ours, theirs = measure(name, threads, rounds)
        ratios.append(sum(ours) / sum(theirs))
        later = max(a / b for a, b in zip(ours[1:], theirs[1:], strict=True))
        pairs = [(ours[0], theirs[0]), (sum(ours), sum(theirs))]
        times = [f"{a:.2f} s against {b:.2f}" for a, b in pairs]
        lines.append([name, *times, f"{ratios[-1]:.2f}×", f"{later:.2f}×"])
    lines.append(["Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}×", ""])
    return report.table(lines)


def main() -> None:
    options = arguments.parse("waits", __doc__, "case", REQUESTS)
    print(f"{report.describe_cpu()}.")
    for threads in map(int, options.threads.split(",")):
        print("\n" + table(options.names, threads, options.rounds), flush=True)


if __name__ == "__main__":
    main()
