"""Times an engine's calls and its start. As a program, it is the new process that starts."""

import json
import os
import pathlib
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import clusterjit
from clusterjit.cli.engines import ENGINES
from clusterjit.session import resolve_options

Values = Mapping[str, Any]

ROUNDS = 5
SETTLE_SECONDS = 0.1  # Lets the previous engine's worker threads stop spinning.


def latencies(
    runs: Mapping[str, Callable[[None, Values], object]], feeds: Values, seconds: float
) -> dict[str, dict[str, float]]:
    """The engines take turns, until each has been called for `seconds` and ROUNDS times."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            if len(runs) > 1:
                time.sleep(min(SETTLE_SECONDS, seconds))
            end = time.perf_counter()
            deadline = end + seconds / ROUNDS
            while end <= deadline:
                start = time.perf_counter()
                run(None, feeds)
                end = time.perf_counter()
                samples[name].append(end - start)
    percentiles = {"min": 0, "p10": 10, "median": 50, "p90": 90}
    return {
        name: {"calls": len(times)}
        | {f"{key}_seconds": float(np.percentile(times, at)) for key, at in percentiles.items()}
        for name, times in samples.items()
    }


def _start_in_new_process(engine: str, model: str, feeds: Values, options: Values) -> Values:
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((engine, model, feeds, options)),
        capture_output=True,
        # NumPy's own worker threads would spin beside an engine that is starting.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        check=False,
    )
    if process.returncode:
        lines = process.stderr.decode(errors="replace").splitlines()
        cause = lines[-1] if lines else f"it ended with {process.returncode}"
        raise clusterjit.RunError(f"{engine} did not start in a new process: {cause}")
    result: Values = json.loads(process.stdout.splitlines()[-1])
    return result


def starts(engine: str, model: str, feeds: Values, options: Values) -> dict[str, float]:
    """With an empty and then a filled cache of its own. `cache_only` has only a warm start."""
    options = {**options, "activity_log": "", "dump_dir": "", "perf_map": False}
    has_cache = ENGINES[engine].uses_our_cache
    result = {}
    with tempfile.TemporaryDirectory() as cache:
        if has_cache and resolve_options(options).get("compile_mode") != "cache_only":
            options |= {"cache_dir": cache, "cache_read_only": False}
            cold = _start_in_new_process(engine, model, feeds, options)
            result["cold_start_seconds"] = cold["seconds"]
        warm = _start_in_new_process(engine, model, feeds, options)
    if not has_cache:
        result["cold_start_seconds"] = warm["seconds"]
    return result | {"warm_start_seconds": warm["seconds"], "peak_bytes": warm["peak_bytes"]}


def _start(engine: str, model: str, feeds: Values, options: Values) -> Values:
    ENGINES[engine].load()
    began = time.perf_counter()
    session = ENGINES[engine].open(model, feeds, options)
    session.run(None, feeds)
    seconds = time.perf_counter() - began
    if engine == "clusterjit":
        session.wait_for_compiles()  # They fill the cache.
    peak = re.findall(rb"VmHWM:\s*(\d+) kB", pathlib.Path("/proc/self/status").read_bytes())[0]
    return {"seconds": seconds, "peak_bytes": int(peak) * 1024}


if __name__ == "__main__":
    print(json.dumps(_start(*pickle.load(sys.stdin.buffer))))
