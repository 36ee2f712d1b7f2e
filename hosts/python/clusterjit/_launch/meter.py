"""Measures one session for the summary: its runs, its compiles, and a sample on ONNX Runtime."""

from __future__ import annotations

import os
import threading
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from clusterjit._launch.ledger import Account, Model
from clusterjit._launch.settings import Settings
from clusterjit.listeners import Event

T = TypeVar("T")

# How often each engine runs a sampled request. ONNX Runtime plans its memory in a shape's first run
# and touches it in the second. There are more runs for as long as they have been brief.
_FEWEST_RUNS, _MOST_RUNS, _BRIEF_SECONDS = 3, 10, 0.02
# Longer than our idle workers spin, so that they take no core from ONNX Runtime.
_PAUSE_SECONDS = 0.002


def open_account(
    settings: Settings, model: str | bytes, graph_name: str, engine: str, reason: str = ""
) -> Account:
    """`model` is the path that the application gave, or the bytes."""
    if isinstance(model, str):
        entry = Model(model, os.path.abspath(model), engine)
    else:
        identity = zlib.crc32(model) if settings.ledgers else 0
        entry = Model(graph_name or "(unnamed)", str(identity), engine)
    account = Account(settings.ledgers, entry)
    account.note(sessions=1, note=reason)
    return account


class Request(NamedTuple):
    names: Sequence[str] | None
    feeds: Mapping[str, Any]


class Meter:
    """Also the session's listener. `open_reference` opens the model in ONNX Runtime alone."""

    def __init__(self, account: Account, open_reference: Callable[[], Any] | None) -> None:
        self._account = account
        self._open_reference = open_reference
        self._reference: Any = None
        self._sampling = threading.Lock()
        self._requests = 0
        self._next_sample = 1

    def __call__(self, event: Event) -> None:
        from clusterjit.proto.xla_activity_pb2 import XlaJitCompilationActivity

        if not isinstance(event, XlaJitCompilationActivity):
            return
        if not event.used_persistent_cache:
            self._account.note(compiles=1, compile_seconds=event.compile_time_us / 1e6)
        elif not event.own_entry:
            self._account.note(cache_hits=1)

    def timed(self, run: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        start = time.perf_counter()
        result = run(*arguments, **keywords)
        self._account.count_run(time.perf_counter() - start)
        return result

    def wants_sample(self) -> bool:
        """Counts a request. The first four are sampled, and then ever fewer: 6, 9, 13, 19..."""
        self._requests += 1
        return self._open_reference is not None and self._requests >= self._next_sample

    def sample(
        self,
        request: Request,
        results: list[Any],
        run: Callable[..., list[Any]],
        wait_for_compiles: Callable[[], None] = lambda: None,
    ) -> None:
        """Compares the `results` that the application got, and times `run` once it is warm."""
        if self._open_reference is None or not self._sampling.acquire(blocking=False):
            return
        try:
            self._next_sample = max(self._requests + 1, self._requests * 3 // 2)
            self._reference = self._reference or self._open_reference()
            wait_for_compiles()
            ours, _ = _repeat(run, request)
            wait_for_compiles()  # The repeats may have started one.
            time.sleep(_PAUSE_SECONDS)
            theirs, (want, again) = _repeat(self._reference.run, request)
            self._account.note(samples=1, sample_seconds=ours, onnxruntime_seconds=theirs)
            names = request.names or [output.name for output in self._reference.get_outputs()]
            self._note_differences(names, results, want, again)
        except Exception as error:  # The application has its answer, so it goes on.
            self._open_reference = self._reference = None
            self._account.note(note=f"the comparison stopped: {error}")
        finally:
            self._sampling.release()

    def _note_differences(self, names: Sequence[str], *runs: list[Any]) -> None:
        from clusterjit import check  # It imports onnx, which is slow.

        differences = []
        for name, got, want, again in zip(names, *runs, strict=True):
            if check.compare(name, again, want).mismatch:
                self._account.note(note=f"output '{name}' is random, so it is not compared")
            else:
                differences.append(check.compare(name, got, want))
        if differences:
            self._account.note(difference=max(output.error for output in differences))
        if wrong := next((output for output in differences if output.mismatch), None):
            self._account.note(mismatch=f"output '{wrong.name}': {wrong.mismatch}")


def _repeat(run: Callable[..., list[Any]], request: Request) -> tuple[float, list[list[Any]]]:
    """The shortest time, and the results of the first two runs."""
    times: list[float] = []
    results: list[list[Any]] = []
    while len(times) < (_MOST_RUNS if sum(times) < _BRIEF_SECONDS else _FEWEST_RUNS):
        start = time.perf_counter()
        result = run(*request)
        times.append(time.perf_counter() - start)
        results = [*results, result][:2]
    return min(times), results
