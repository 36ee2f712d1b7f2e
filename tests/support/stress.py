"""What the cache's and the concurrency tests share: their size, a small model and child processes."""

import contextlib
import json
import os
import pathlib
import signal
import subprocess
import sys
import textwrap

import numpy as np

import clusterjit
from helpers import Events, assert_close, parse, random, run_python

NOBODY = 65534
FULL_SIZE = os.environ.get("CLUSTERJIT_TEST_SIZE") == "full"


def size(quick, full):
    """How many cases to run: `full` with CLUSTERJIT_TEST_SIZE=full."""
    return full if FULL_SIZE else quick


class Dense:
    """A model with one cluster and any number of rows, and its right answers."""

    def __init__(self, width=20):
        self.width = width
        self.weight = random(width, width)
        graph = f"(float[N,{width}] x) => (float[N,{width}] y) {{ m = MatMul(x, w) y = Relu(m) }}"
        self.model = parse(graph, weights={"w": self.weight}).SerializeToString()

    def open(self, **options):
        return clusterjit.InferenceSession(self.model, **options)

    def check(self, session, rows=3):
        x = random(rows, self.width)
        assert_close(session.run(None, {"x": x}), [np.maximum(x @ self.weight, 0)])

    def run(self, rows=3, **options):
        """Checks the result in a new session, and returns its one compile event."""
        events = Events()
        with self.open(listeners=[events], **options) as session:
            self.check(session, rows)
        (event,) = events.compilations
        return event


def _environment(changes):
    paths = [str(pathlib.Path(__file__).parent), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | changes
    return {name: str(value) for name, value in environment.items() if value is not None}


def _program(source):
    return "import json, os, sys, time, clusterjit, stress\n" + textwrap.dedent(source)


def run_script(source, *arguments, environment=None):
    """Runs Python that can import this module, and returns the JSON that it prints, if any.

    A value of None in `environment` removes the variable.
    """
    process = run_python(_program(source), *arguments, env=_environment(environment or {}))
    return json.loads(process.stdout or "null"), process.stderr


@contextlib.contextmanager
def started_script(source, *arguments):
    """The same as a process with pipes, which is killed at the end of the block."""
    command = [sys.executable, "-c", _program(source), *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=_environment({}), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def fork(work, seconds=45):
    """Starts `work` in a child, which an alarm ends if it hangs, and returns its id."""
    if child := os.fork():
        return child
    status = 1
    try:
        signal.alarm(seconds)
        work()
        status = 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(status)


def wait(child):
    """The child's exit status, or minus the signal that ended it."""
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def become_another_user():
    """Root turns into nobody, for good. Other users cannot, but permissions already bind them."""
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
