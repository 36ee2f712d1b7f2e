"""Waits for a process to import `onnxruntime`, and then has clusterjit take it over.

This folder is put on PYTHONPATH, so every Python below a switched program runs this file as it
starts. That may be an older Python, or one without clusterjit. Nothing but the standard library is
imported until then, since programs configure NumPy and ONNX Runtime before they import them.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))


class _TakingOver:
    """Wraps the loader of the installed package."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        try:
            takeover = importlib.import_module("clusterjit._launch.takeover")
        except ImportError as error:
            print(f"clusterjit: {sys.executable} keeps ONNX Runtime: {error}", file=sys.stderr)
        else:
            takeover.take_over(module)


class _StandingIn:
    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        importlib.import_module("clusterjit._launch.stand_ins").fill(module)


class OnnxRuntimeFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "onnxruntime":
            return None
        spec = installed_spec()
        if spec is not None:
            spec.loader = _TakingOver(spec.loader)
        elif importlib.util.find_spec("clusterjit"):
            loader: Any = _StandingIn()
            spec = importlib.machinery.ModuleSpec(name, loader, is_package=True)
        return spec  # type: ignore[no-any-return]

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Some libraries ask `importlib.metadata` for the version."""
        name = getattr(context, "name", None)
        if name != "onnxruntime" or installed_spec() or not importlib.util.find_spec("clusterjit"):
            return []
        return [importlib.import_module("clusterjit._launch.stand_ins").Distribution()]


def _is_ours(finder: object) -> bool:
    """By name, since this file may be loaded both at start-up and as a part of the package."""
    return type(finder).__name__ == OnnxRuntimeFinder.__name__


def installed_spec() -> Any:
    for finder in sys.meta_path:
        if _is_ours(finder) or not hasattr(finder, "find_spec"):
            continue
        try:
            spec = finder.find_spec("onnxruntime", None)
        except ImportError:
            return None
        if spec is not None and spec.origin is not None:  # Not a folder that pip left behind.
            return spec
    return None


def watch_imports() -> None:
    if not any(map(_is_ours, sys.meta_path)):
        sys.meta_path.insert(0, OnnxRuntimeFinder())


def _run_the_hidden_sitecustomize() -> None:
    folders = [os.path.abspath(entry) for entry in sys.path]
    later = [folder for folder in folders[folders.index(FOLDER) :] if folder != FOLDER]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", later)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    watch_imports()
    _run_the_hidden_sitecustomize()
