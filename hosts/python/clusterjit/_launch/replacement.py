"""`clusterjit.replace_onnxruntime`."""

from __future__ import annotations

import atexit
import importlib.machinery
import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from typing import Self

from clusterjit._launch import settings, stand_ins, takeover
from clusterjit._launch import summary as summaries
from clusterjit._launch.startup import sitecustomize
from clusterjit.errors import Error
from clusterjit.listeners import Listener, Relay


class Replacement:
    """As a context manager, it restores ONNX Runtime at the end of the block."""

    def __init__(
        self, options: dict[str, object], listeners: Iterable[Listener], count: bool, compare: bool
    ) -> None:
        self._before = settings.current()
        outer = self._before or settings.Settings()
        texts = outer.options | settings.checked_options(options)
        listeners = (*outer.listeners, *listeners)
        for listener in listeners:
            Relay(listener)  # It refuses what is not callable.
        if compare and not _is_installed():
            raise Error("the comparison needs ONNX Runtime: pip install onnxruntime")
        self._ledger = _new_ledger() if count or compare else None
        self._final: list[summaries.ModelSummary] | None = None
        self._process = os.getpid()
        ledgers = (*outer.ledgers, self._ledger) if self._ledger else outer.ledgers
        settings.put_in_force(
            settings.Settings(texts, ledgers, compare or outer.compare, listeners)
        )

    def summary(self) -> list[summaries.ModelSummary]:
        """What each model has done so far, in all processes."""
        if self._ledger is None:
            raise Error("runs are counted only with summary=True or compare=True")
        return summaries.summarize(self._ledger) if self._final is None else self._final

    def restore(self) -> None:
        """Prints the summary, if one was asked for. Sessions that are open stay on clusterjit."""
        if self._final is not None:
            return
        settings.put_in_force(self._before)
        self._final = self.summary() if self._ledger else []
        if self._ledger and os.getpid() == self._process:
            shutil.rmtree(self._ledger, ignore_errors=True)
            print(summaries.text(self._final), file=sys.stderr)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.restore()


def _new_ledger() -> str:
    try:
        return tempfile.mkdtemp(prefix="clusterjit-launch-")
    except OSError as error:
        raise Error(f"the summary needs a temporary folder: {error}") from None


def _is_installed() -> bool:
    if "onnxruntime" not in sys.modules:
        return sitecustomize.installed_spec() is not None
    session = getattr(sys.modules["onnxruntime"], "InferenceSession", None)
    return session not in (None, stand_ins.InferenceSession)


def replace_onnxruntime(
    *,
    summary: bool = False,
    compare: bool = False,
    listeners: Iterable[Listener] = (),
    **options: object,
) -> Replacement:
    """From now on, sessions that are opened through `onnxruntime` run on clusterjit.

    That holds in Python subprocesses too, and whether or not ONNX Runtime is installed. A second
    call adds to the settings of the first.

    Args:
        summary: at exit, print each model's runs, time, compiles and cache hits.
        compare: also run ONNX Runtime on a sample of the requests, for that summary.
        listeners: called with the events of those sessions, in this process and its forks.
        options: any of clusterjit's options. They override a session's own settings.
    """
    replacement = Replacement(options, listeners, summary, compare)
    if summary or compare:
        atexit.register(replacement.restore)
    sitecustomize.watch_imports()
    if package := sys.modules.get("onnxruntime"):
        takeover.take_over(package)
    elif "onnxruntime" in sys.modules:  # None there is how a program hides a package.
        spec = importlib.machinery.ModuleSpec("onnxruntime", None, is_package=True)
        package = sys.modules["onnxruntime"] = importlib.util.module_from_spec(spec)
        stand_ins.fill(package)
    return replacement
