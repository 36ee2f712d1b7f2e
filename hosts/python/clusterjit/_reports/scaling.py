"""Predicts a model's speed on more cores, by simulating the thread pool on measured task times.

It follows the rules of runtime/core/thread_pool.cc. Memory bandwidth, NUMA and the traffic between
caches are not modelled.
"""

import collections
import heapq
import itertools
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from clusterjit import _native
from clusterjit._reports import profile
from clusterjit.session import InferenceSession

CORES = (2, 8, 16, 64)
UNITS_PER_THREAD = 8
FAN_OUT = 4
LIMITS_NAMED = 3


def _victims(seat: int, threads: int) -> list[int]:
    """The shares that a thread works on, in order."""
    near = [(seat + 2**power) % threads for power in range((threads - 1).bit_length())]
    return [seat, *near, *(range(threads - 1, 2, -1) if seat == 0 else ())]


def simulate_step(task_seconds: Sequence[float], threads: int, hop: float) -> float:
    """The time of one step. `hop` is that of a message from one core to another."""
    if threads == 1:
        return sum(task_seconds)
    elapsed = [0.0, *itertools.accumulate(task_seconds)]
    units = min(len(task_seconds), threads * UNITS_PER_THREAD)
    edges = [elapsed[len(task_seconds) * unit // units] for unit in range(units + 1)]
    shares = [[units * seat // threads, units * (seat + 1) // threads] for seat in range(threads)]
    victims = [_victims(seat, threads) for seat in range(threads)]
    woken = [0.0]
    for seat in range(1, threads):
        woken.append(woken[(seat - 1) // FAN_OUT] + hop)
    idle = sorted((when, seat) for seat, when in enumerate(woken))
    end = 0.0
    while idle:
        now, seat = heapq.heappop(idle)
        share, is_owner = shares[victims[seat][0]], victims[seat][0] == seat
        if half := (share[1] - share[0] + 1) // 2:
            first = share[0] if is_owner else share[1] - half
            share[:] = (first + half, share[1]) if is_owner else (share[0], first)
            now += edges[first + half] - edges[first] + (0 if is_owner else hop)
            end = max(end, now + (hop if seat else 0))
        else:
            del victims[seat][0]
        if victims[seat]:
            heapq.heappush(idle, (now, seat))
    return end


def _steps(calls: profile.Calls) -> Iterable[tuple[Any, list[float]]]:
    """Each call of one run, with the median over all runs of each of its task times."""
    runs = [list(run) for _, run in itertools.groupby(calls, lambda call: call.run)]

    def path(run: profile.Calls) -> list[tuple[str, int]]:
        return [(call.kernel, len(call.task_ns)) for call in run]

    alike = [run for run in runs if path(run) == path(runs[-1])]  # Data may choose another.
    for same in zip(*alike, strict=True):
        times = [list(call.task_ns) or [call.duration_ns] for call in same]
        yield same[0], (np.median(times, 0) / 1e9).tolist()


def predict(calls: profile.Calls, serial_seconds: float, hop: float) -> list[dict[str, Any]]:
    """For each of CORES. `serial_seconds` is a run's time outside its calls."""
    steps = list(_steps(calls))
    alone = serial_seconds + sum(sum(times) for _, times in steps)
    predictions = []
    for cores in CORES:
        seconds = serial_seconds
        lost: dict[str, float] = collections.defaultdict(float)
        for call, times in steps:
            step = simulate_step(times, min(cores, call.most_threads, len(times)), hop)
            seconds += step
            lost[call.kernel if call.tasks else call.nodes[0].op] += step - sum(times) / cores
        limits = heapq.nlargest(LIMITS_NAMED, lost.items(), lambda item: item[1])
        predictions.append(
            {
                "cores": cores,
                "speedup": alone / seconds,
                "limits": [{"kernel": name, "lost_share": t / seconds} for name, t in limits],
            }
        )
    return predictions


def measure(
    model: Any, feeds: Mapping[str, Any], options: Mapping[str, Any], seconds: float
) -> list[dict[str, Any]]:
    """The predictions for a model. None on one core, where the pool's overhead cannot be measured."""
    if _native.default_threads() < 2:
        return []
    with InferenceSession(
        model, **{**options, "threads": 1, "profile": True, "profile_tasks": True}
    ) as session:
        calls = profile.record(session, feeds, seconds)
    # Recording takes time between the calls, so what else lies there is measured without it.
    with InferenceSession(model, **{**options, "threads": 1, "profile": False}) as session:
        session.warmup(feeds)
        serial = min(_seconds_outside_clusters(session, feeds) for _ in range(3))
    runs = len({call.run for call in calls})
    serial -= sum(call.duration_ns for call in calls if not call.cluster) / 1e9 / max(runs, 1)
    return predict(calls, max(serial, 0), _native.measure_thread_overhead() / 2) if calls else []


def _seconds_outside_clusters(session: InferenceSession, feeds: Mapping[str, Any]) -> float:
    def inside() -> float:
        return sum(cluster.run_seconds for cluster in session.stats().clusters)

    before, start = inside(), time.perf_counter()
    session.run(None, feeds)
    seconds = time.perf_counter() - start
    return seconds - (inside() - before)
