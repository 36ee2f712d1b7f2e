"""Runs a model, to see its compile events and to time its kernels."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from clusterjit._reports import profile as _profile
from clusterjit.listeners import Event
from clusterjit.session import InferenceSession, ModelSource

# Or a function that reads them, given the session.
Inputs: TypeAlias = Mapping[str, Any] | Callable[[InferenceSession], Mapping[str, Any]] | None

_PROFILE_SECONDS = 1


@dataclasses.dataclass
class TrialRun:
    """Keeps what it has seen so far if the run fails."""

    events: list[Event] = dataclasses.field(default_factory=list)
    start_us: int = 0  # Since the Unix epoch, as in events.
    timings: dict[str, float] = dataclasses.field(default_factory=dict)
    kernels: list[dict[str, Any]] | None = None

    def open(self, model: ModelSource, options: Mapping[str, Any]) -> InferenceSession:
        self.start_us = time.time_ns() // 1000
        start = time.perf_counter()
        session = InferenceSession(model, listeners=[self.events.append], **options)
        self.timings["load_seconds"] = time.perf_counter() - start
        return session

    def run(self, session: InferenceSession, feeds: Mapping[str, Any]) -> None:
        self.timings["first_run_start_seconds"] = time.time() - self.start_us / 1e6
        start = time.perf_counter()
        session.run(None, feeds)
        self.timings["first_run_seconds"] = time.perf_counter() - start
        session.wait_for_compiles()
        if session.options()["profile"] == "true":
            self.kernels = _profile.summarize(_profile.record(session, feeds, _PROFILE_SECONDS))


def named_extents(session: InferenceSession, feeds: Mapping[str, Any]) -> dict[str, int]:
    """The extents that `feeds` give to the model's named dimensions."""
    return {
        name: extent
        for declared in session.get_inputs()
        for name, extent in zip(
            declared.shape or (), getattr(feeds.get(declared.name), "shape", ()), strict=False
        )
        if isinstance(name, str)
    }
