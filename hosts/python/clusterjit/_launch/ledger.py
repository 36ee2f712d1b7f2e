"""What each process of an application did with each model, in a folder that they share.

Workers are often killed, or leave by `os._exit`, so nothing waits for exit. Rare facts are appended
to a file as lines of JSON, and runs are counted in pages that are mapped from files.
"""

from __future__ import annotations

import json
import mmap
import os
import pathlib
import struct
import threading
from typing import Any, NamedTuple

from clusterjit._base import log

_FACTS = "facts.jsonl"
_COUNTER = struct.Struct("qd")  # Runs, and their seconds.


class Model(NamedTuple):
    name: str
    identity: str  # Tells apart the models of one name.
    engine: str  # "clusterjit", "provider" or "onnxruntime".


class _Writer:
    """One process's pen for one folder."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        self._counters: dict[Model, tuple[mmap.mmap, int]] = {}
        self._page: tuple[str, mmap.mmap] | None = None
        self._failed = False

    def note(self, model: Model, fact: dict[str, Any]) -> None:
        try:
            with open(os.path.join(self._folder, _FACTS), "ab", buffering=0) as file:
                file.write(json.dumps({"model": model, **fact}).encode() + b"\n")
        except OSError as error:
            self._give_up(error)

    def count_run(self, model: Model, seconds: float) -> None:
        with self._lock:
            if self._failed:
                return
            try:
                page, offset = self._counters.get(model) or self._new_counter(model)
            except OSError as error:
                self._give_up(error)
                return
            runs, total = _COUNTER.unpack_from(page, offset)
            _COUNTER.pack_into(page, offset, runs + 1, total + seconds)

    def _new_counter(self, model: Model) -> tuple[mmap.mmap, int]:
        offset = len(self._counters) * _COUNTER.size % mmap.PAGESIZE
        if self._page is None or offset == 0:
            name = os.urandom(8).hex()
            with open(os.path.join(self._folder, name), "x+b") as file:
                file.write(bytes(mmap.PAGESIZE))
                file.flush()
                self._page = name, mmap.mmap(file.fileno(), mmap.PAGESIZE)
        self.note(model, {"counter": [self._page[0], offset]})
        self._counters[model] = self._page[1], offset
        return self._counters[model]

    def _give_up(self, error: OSError) -> None:
        # The folder is gone once its summary has been printed.
        if not self._failed and not isinstance(error, FileNotFoundError):
            log.warn(f"the summary will lack the runs of process {os.getpid()}: {error}")
        self._failed = True


_writers: dict[str, _Writer] = {}
os.register_at_fork(after_in_child=_writers.clear)


def _writer(folder: str) -> _Writer:
    return _writers.get(folder) or _writers.setdefault(folder, _Writer(folder))


class Account(NamedTuple):
    """Writes about one model, to any number of ledgers."""

    folders: tuple[str, ...]
    model: Model

    def note(self, **fact: Any) -> None:
        for folder in self.folders:
            _writer(folder).note(self.model, fact)

    def count_run(self, seconds: float) -> None:
        for folder in self.folders:
            _writer(folder).count_run(self.model, seconds)


def read(folder: str) -> dict[Model, list[dict[str, Any]]]:
    """Each model's facts. A counter is read as the fact {"runs": N, "seconds": S}."""
    facts: dict[Model, list[dict[str, Any]]] = {}
    try:
        lines = pathlib.Path(folder, _FACTS).read_bytes().splitlines()
    except FileNotFoundError:
        return facts
    for line in lines:
        try:
            fact = json.loads(line)
        except ValueError:  # A full disk cut it short.
            continue
        model = Model(*fact.pop("model"))
        if "counter" in fact:
            page, offset = fact["counter"]
            runs, seconds = _COUNTER.unpack_from(pathlib.Path(folder, page).read_bytes(), offset)
            fact = {"runs": runs, "seconds": seconds}
        facts.setdefault(model, []).append(fact)
    return facts
