"""The simulation of the thread pool, on task times that are given."""

import types

import numpy as np
import pytest

import clusterjit
from clusterjit._reports import scaling
from helpers import parse, random


@pytest.mark.parametrize(
    ("tasks", "threads", "hop", "want"),
    [
        ([1] * 64, 1, 0.1, 64),
        ([1] * 64, 64, 0, 1),
        ([1] * 65, 64, 0, 2),
        ([1] * 2, 2, 0.1, 1.2),
        ([1] * 64, 64, 0.01, 1.04),  # Three hops to wake the last, and one back.
        ([1] * 2, 2, 5, 7),  # The worker is late, so its task is stolen.
        ([3, 3, 3, 3, 1, 1, 1, 1], 2, 0, 9),
    ],
)
def test_a_step(tasks, threads, hop, want):
    assert scaling.simulate_step(tasks, threads, hop) == pytest.approx(want)


def test_the_kernel_with_too_few_tasks_is_named():
    def call(kernel, tasks):
        times = [64_000 // tasks] * tasks
        return types.SimpleNamespace(
            run=1, kernel=kernel, tasks=tasks, most_threads=tasks, task_ns=times
        )

    *_, many = scaling.predict([call("fine", 64), call("coarse", 4)], 0, 0)
    assert (many["cores"], many["speedup"]) == (64, pytest.approx(128 / 17))
    assert many["limits"][0] == {"kernel": "coarse", "lost_share": pytest.approx(15 / 17)}


def test_tasks_follow_the_work_and_are_timed():
    model = parse("(float[N,768] x) => (y) { y = MatMul(x, w) }", weights={"w": random(768, 768)})
    timed = clusterjit.InferenceSession(
        model, compile_mode="strict", profile=True, profile_tasks=True
    )
    wide = clusterjit.InferenceSession(model, compile_mode="strict", threads=64)
    for rows in (1, 512):
        feeds = {"x": random(rows, 768)}
        np.testing.assert_array_equal(timed.run(None, feeds)[0], wide.run(None, feeds)[0])
    small, large = timed.stats().kernel_calls
    assert small.tasks < 64 <= large.tasks == len(large.task_ns)
    assert large.threads == 1 and 0 < sum(large.task_ns) <= large.duration_ns
