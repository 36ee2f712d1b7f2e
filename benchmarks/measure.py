"""Takes one measurement, in a process of its own, and prints it as JSON.

usage: python -m benchmarks.measure latency|start JSON_ARGUMENTS
"""

import json
import os
import pathlib
import re
import signal
import statistics
import sys
import time
from typing import Any

import numpy as np

from benchmarks import engines

REFERENCE = "onnxruntime"
SETTLE_SECONDS = 0.1  # Lets the previous engine's worker threads stop spinning.
MIN_CALLS = 3
PATIENCE_SECONDS = 5
LONG_ROUND_SECONDS = 0.2  # Past this, a round need not make MIN_CALLS.


def median_seconds(call: engines.Call, seconds: float, threads: int) -> float:
    if threads > 1:
        time.sleep(SETTLE_SECONDS)
    samples: list[float] = []
    began = end = time.perf_counter()
    while end - began < (seconds if len(samples) >= MIN_CALLS else seconds + LONG_ROUND_SECONDS):
        start = time.perf_counter()
        call()
        end = time.perf_counter()
        samples.append(end - start)
    return statistics.median(samples)


def check_outputs(outputs: Any, expected: Any, tolerance: float) -> None:
    for got, want in zip(outputs, expected, strict=True):
        if np.isinf(tolerance):
            if not (abs(got.size / want.size - 1) < 0.1 and np.isfinite(got).all()):
                raise ValueError("an output is of another size, or not finite")
            continue
        if got.shape != want.shape:
            raise ValueError(f"an output has shape {got.shape}, not {want.shape}")
        error = np.abs(np.asarray(got, np.float64) - want).max() / np.abs(want).max()
        if not error <= tolerance:
            raise ValueError(f"an output is off by {error:.2g} of its largest value")


def call_or_die(name: str, call: engines.Call, seconds: float) -> Any:
    """Native code cannot be interrupted, so SIGALRM ends the process. Its last line is `name`."""
    print(name, flush=True)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def latency(
    model: str,
    inputs: str,
    threads: int,
    names: list[str],
    skipped: dict[str, str],
    tolerance: float,
    rounds: int,
    seconds: float,
) -> dict[str, Any]:
    """An engine's time is the best of its interleaved rounds, each the median of its calls."""
    feeds = dict(np.load(inputs))
    # The code that a shape gets once it repeats, without a compile in the background meanwhile.
    os.environ["CLUSTERJIT_FLAGS"] = "compile_mode=strict " + os.environ.get("CLUSTERJIT_FLAGS", "")
    versions = {name: engines.load(name) for name in names}
    reference = engines.prepare(REFERENCE, model, feeds, threads)
    began = time.perf_counter()
    expected = reference()
    patience = PATIENCE_SECONDS + 20 * (time.perf_counter() - began)
    events: list[Any] = []
    if "clusterjit" in names:
        sys.modules["clusterjit"].add_listener(events.append)
    calls, failures = {}, dict(skipped)
    for name in names:
        if name in skipped:
            continue
        try:
            call = reference if name == REFERENCE else engines.prepare(name, model, feeds, threads)
            outputs = call() if name == "clusterjit" else call_or_die(name, call, patience)
            check_outputs(outputs, expected, tolerance)
            calls[name] = call
        except Exception as error:
            failures[name] = " ".join(str(error).split())[:200]
    times = [
        {name: median_seconds(call, seconds, threads) for name, call in calls.items()}
        for _ in range(rounds)
    ]
    return {
        "seconds": {name: min(timed[name] for timed in times) for name in calls},
        "compile_seconds": sum(getattr(event, "compile_time_us", 0) for event in events) / 1e6,
        "failures": failures,
        "versions": versions,
    }


def start(model: str, inputs: str, threads: int, name: str, cache: str) -> dict[str, float]:
    """The time from an imported engine to its first result, and the process's peak memory."""
    feeds = dict(np.load(inputs))
    engines.load(name)
    began = time.perf_counter()
    call = engines.prepare(name, model, feeds, threads, cache)
    call()
    seconds = time.perf_counter() - began
    peak = re.findall(r"VmHWM:\s*(\d+) kB", pathlib.Path("/proc/self/status").read_text())[0]
    return {"seconds": seconds, "peak_bytes": int(peak) * 1024}


if __name__ == "__main__":
    arguments = json.loads(sys.argv[2])
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments["threads"]])
    print(json.dumps((latency if sys.argv[1] == "latency" else start)(**arguments)))
