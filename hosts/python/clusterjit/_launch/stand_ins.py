"""The `onnxruntime` package, for an environment that lacks it."""

from __future__ import annotations

import importlib.machinery
import importlib.metadata
import importlib.util
import os
import pathlib
import sys
from types import ModuleType
from typing import Any

from clusterjit import metadata
from clusterjit._base.arguments import ModelSource
from clusterjit._compat import resources, values
from clusterjit._compat import settings as ort_compat
from clusterjit._launch import settings
from clusterjit._launch.session import SwitchedSession
from clusterjit.capi import onnxruntime_pybind11_state
from clusterjit.errors import RunError

# The release whose interface and results clusterjit follows. Libraries test it for features.
VERSION = "1.32.0"


class InferenceSession(SwitchedSession):
    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: ort_compat.SessionOptions | None = None,
        providers: ort_compat.Providers | None = None,
        provider_options: object = None,
        **ignored: object,
    ) -> None:
        """Like ONNX Runtime's, it takes any keyword."""
        if settings.is_called_by_clusterjit():
            raise RunError("ONNX Runtime is not installed: pip install onnxruntime")
        super().__init__(path_or_bytes, sess_options, providers)


class Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        text = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {VERSION}\n"
        return text if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> pathlib.Path:
        return pathlib.Path(__file__).parent / path


def _interface() -> dict[str, Any]:
    """What `_compat` defines under ONNX Runtime's names."""
    names = {
        name: value
        for module in (resources, ort_compat, values)
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    }
    del names["unwrap"], names["warn_of_other_providers"]
    return names | {
        "InferenceSession": InferenceSession,
        "ModelMetadata": metadata.ModelMetadata,
        "NodeArg": metadata.NodeArg,
        "get_version_string": lambda: VERSION,
    }


def _add_module(parent: ModuleType, name: str, members: dict[str, Any]) -> ModuleType:
    spec = importlib.machinery.ModuleSpec(f"{parent.__name__}.{name}", None, is_package=True)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    vars(module).update(members)
    setattr(parent, name, module)
    return module


def _lacking(name: str) -> Any:
    raise AttributeError(
        f"ONNX Runtime is not installed, and clusterjit's stand-in has no 'onnxruntime.{name}'"
    )


def fill(package: ModuleType) -> None:
    interface = _interface()
    exceptions = {n: v for n, v in vars(onnxruntime_pybind11_state).items() if n[0].isupper()}
    vars(package).update(interface, __version__=VERSION, __getattr__=_lacking)
    capi = _add_module(package, "capi", {})
    _add_module(capi, "onnxruntime_pybind11_state", interface | exceptions)
    _add_module(capi, "_pybind_state", interface | exceptions)
    _add_module(capi, "onnxruntime_inference_collection", interface | {"Session": InferenceSession})
