"""Times equations in a process of its own, and prints a line of JSON for each.

usage: python -m benchmarks.einsum_measure JSON_ARGUMENTS
"""

import contextlib
import itertools
import json
import os
import pathlib
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import clusterjit
from benchmarks import einsum_engines, measure
from benchmarks.einsum_cases import EQUATIONS
from benchmarks.einsum_engines import Call

TOLERANCES = {"float32": 1e-4, "float64": 1e-11}  # Of the largest element of the result.
# Shorter calls are timed several at a time, so that reading the clock does not count.
SAMPLE_SECONDS = 50e-6
# An engine that is this many times slower than the fastest peer is left out of later rounds.
HOPELESS = 2.0
NAP_SECONDS = 0.002
MAX_SETTLE_SECONDS = 0.3


def settle() -> None:
    """Waits until the previous engine's worker threads have stopped spinning."""
    deadline = time.perf_counter() + MAX_SETTLE_SECONDS
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - used < NAP_SECONDS / 4:
            return


@contextlib.contextmanager
def threads_apart() -> Iterator[None]:
    """Keeps workers off the caller's core, where a virtual machine's scheduler often wakes them.

    XLA's caller only waits, so its workers get a core each.
    """
    cores = sorted(os.sched_getaffinity(0))
    in_turn = itertools.cycle(cores)
    for task in pathlib.Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # The thread has ended.
            is_xlas = "XLAEigen" in (task / "comm").read_text()
            os.sched_setaffinity(int(task.name), [next(in_turn)] if is_xlas else cores[1:] or cores)
    os.sched_setaffinity(0, cores[:1])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def median_seconds(call: Call, seconds: float) -> float:
    samples: list[float] = []
    calls = 1
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(samples) < 2:
        for _ in range(calls):
            call()
        samples.append((time.perf_counter() - start) / calls)
        calls = max(1, int(SAMPLE_SECONDS / samples[-1]))
    return statistics.median_low(samples)


def take_turns(
    calls: dict[str, Call], threads: int, rounds: int, seconds: float
) -> dict[str, float]:
    """An engine's time is the best of its rounds."""
    times: dict[str, float] = {}
    for _ in range(rounds):
        for engine, call in calls.items():
            if threads > 1:
                settle()
            times[engine] = min(median_seconds(call, seconds), times.get(engine, np.inf))
        peers = {engine: t for engine, t in times.items() if engine not in einsum_engines.OURS}
        for engine, taken in peers.items():
            if taken > HOPELESS * min(peers.values()):
                calls.pop(engine, None)
    return times


def time_equation(
    name: str, dtype: str, threads: int, engines: list[str], rounds: int, seconds: float
) -> dict[str, Any]:
    equation = EQUATIONS[name].text
    rng = np.random.default_rng(0)
    operands = [rng.standard_normal(shape).astype(dtype) for shape in EQUATIONS[name].shapes()]
    wide = [operand.astype(np.float64) for operand in operands]
    expected = np.einsum(equation, *wide, optimize=("greedy", 2**40))
    clusterjit.clear_einsum_cache()
    calls, failures = {}, {}
    for engine in engines:
        try:
            if call := einsum_engines.ENGINES[engine][2](equation, operands, threads):
                measure.check_outputs([np.asarray(call())], [expected], TOLERANCES[dtype])
                calls[engine] = call
        except Exception as error:
            failures[engine] = " ".join(str(error).split())[:200]
    row: dict[str, Any] = {"name": name, "dtype": dtype, "threads": threads, "failures": failures}
    if "timed" in calls:
        plan = clusterjit.einsum_plan(equation, *operands, strategy="timed")
        row["candidates"] = sum(other.seconds is not None for other in plan.candidates)
        row["same_choice"] = plan.chosen is plan.candidates[0]
        if row["same_choice"]:
            del calls["timed"]

    with threads_apart():
        return row | {"seconds": take_turns(calls, threads, rounds, seconds)}


def main(names: list[str], dtypes: list[str], **arguments: Any) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments["threads"]])
    versions = {engine: einsum_engines.load(engine) for engine in arguments["engines"]}
    for name in names:
        for dtype in dtypes:
            row = time_equation(name, dtype, **arguments)
            print(json.dumps(row | {"versions": versions}), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
