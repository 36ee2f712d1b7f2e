"""Runs an exported library through its C interface, runtime/standalone/api.h."""

import ctypes
import math
import os
import pathlib
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clusterjit import _native
from clusterjit._base.arrays import as_dense_array, numpy_dtype
from clusterjit.errors import (
    Error,
    InputError,
    ModelError,
    ModelNotFoundError,
    OptionError,
    OutOfMemoryError,
    RunError,
    UnsupportedError,
)
from clusterjit.metadata import NodeArg, describe_value, onnx_name

_MAX_RANK = 12
_GUARD_PAGES = ["off", "after", "before"]
# By clusterjit_aot_status. Any other is the input's fault.
_ERRORS: dict[int, type[Error]] = {
    1: OptionError,
    2: ModelError,
    3: UnsupportedError,
    8: OutOfMemoryError,
}
_TYPE_NAMES = _native.type_names()
_free = ctypes.CDLL(None).free
_free.argtypes = [ctypes.c_void_p]


class _Error(ctypes.Structure):
    _fields_ = (("status", ctypes.c_int), ("message", ctypes.c_char * 1020))

    def raise_if_set(self) -> None:
        if self.status:
            raise _ERRORS.get(self.status, InputError)(os.fsdecode(self.message))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * _MAX_RANK),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
    )

    def take(self) -> NDArray[Any]:
        """An array that owns the memory."""
        memory = (ctypes.c_char * self.bytes).from_address(self.data)
        weakref.finalize(memory, _free, self.data).atexit = False
        shape = self.shape[: self.rank]
        dtype = numpy_dtype(_TYPE_NAMES[self.type])
        return np.frombuffer(memoryview(memory), dtype, math.prod(shape)).reshape(shape)


class _Port(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int32),
        ("element_bytes", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * _MAX_RANK),
        ("dim_names", ctypes.c_char_p * _MAX_RANK),
    )

    def describe(self) -> NodeArg:
        shape = [
            extent if extent >= 0 else os.fsdecode(name) or None
            for extent, name in zip(self.shape[: max(self.rank, 0)], self.dim_names, strict=False)
        ]
        return NodeArg(
            os.fsdecode(self.name), f"tensor({onnx_name(_TYPE_NAMES.get(self.type))})", shape
        )


class _Options(ctypes.Structure):
    _fields_ = (
        ("weights_path", ctypes.c_char_p),
        ("cpu", ctypes.c_char_p),
        ("threads", ctypes.c_int32),
        ("no_spinning", ctypes.c_int32),
        ("parallel_for", ctypes.c_void_p),
        ("pool", ctypes.c_void_p),
        ("guard_pages", ctypes.c_int32),
    )


def _find_library(path: pathlib.Path) -> pathlib.Path:
    if not path.exists():
        raise ModelNotFoundError(f"{path} does not exist")
    if not path.is_dir():
        return path
    found = [file for file in path.glob("lib*.so") if (path / f"{file.stem[3:]}.h").exists()]
    if len(found) != 1:
        raise ModelError(f"{path} has {len(found)} exported libraries; name the file of one")
    return found[0]


def _load(file: pathlib.Path) -> ctypes.CDLL:
    # Under a name that it has seen, the loader would return an earlier export.
    with tempfile.TemporaryDirectory() as folder:
        (link := pathlib.Path(folder, file.name)).symlink_to(file.absolute())
        try:
            return ctypes.CDLL(str(link))
        except OSError as error:
            cause = str(error).removeprefix(f"{link}: ")
            raise ModelError(f"{file} is no library for this machine: {cause}") from None


class ExportedModel:
    """An exported library for x86-64, with a session's `run`. Many threads may run it at once.

    Args:
        path: the folder of an export, or its libNAME.so. Loading it runs its code.
        weights: the file of weights, if it is not beside the library.
        cpu: one of the exported levels. By default the best that this machine runs.
        threads, allow_spinning, guard_pages: as the options of those names.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        weights: str | os.PathLike[str] | None = None,
        cpu: str | None = None,
        threads: int = 0,
        allow_spinning: bool = True,
        guard_pages: str = "off",
    ) -> None:
        if guard_pages not in _GUARD_PAGES:
            raise OptionError(f"guard_pages must be one of {', '.join(_GUARD_PAGES)}")
        file = _find_library(pathlib.Path(path))
        library, name = _load(file), file.stem.removeprefix("lib")
        if not hasattr(library, f"{name}_output_shapes"):
            raise ModelError(f"{file} is not an exported model, or has been renamed")
        self._inputs = self._ports(library[f"{name}_input"])
        self._input_names = [os.fsdecode(port.name) for port in self._inputs]
        self._outputs = [port.describe() for port in self._ports(library[f"{name}_output"])]
        options = _Options(
            weights_path=os.fsencode(weights or file.with_name(f"{name}.weights")),
            cpu=None if cpu is None else cpu.encode(),
            threads=threads,
            no_spinning=not allow_spinning,
            guard_pages=_GUARD_PAGES.index(guard_pages),
        )
        self._handle, error = ctypes.c_void_p(), _Error()
        library[f"{name}_open"](*map(ctypes.byref, (options, self._handle, error)))
        error.raise_if_set()
        weakref.finalize(
            self._handle, library[f"{name}_close"], ctypes.c_void_p(self._handle.value)
        ).atexit = False
        self._run = library[f"{name}_run"]
        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        self._run.argtypes = [pointer, pointer, size, pointer, size, pointer]
        level = library[f"{name}_cpu"]
        level.restype = ctypes.c_char_p
        self.cpu: str = level(self._handle).decode()

    @staticmethod
    def _ports(describe: Any) -> list[_Port]:
        ports: list[_Port] = []
        while not describe(ctypes.c_size_t(len(ports)), ctypes.byref(port := _Port())):
            ports.append(port)
        return ports

    def get_inputs(self) -> list[NodeArg]:
        return [port.describe() for port in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def _read(self, position: int, feeds: Mapping[str, Any], tensor: _Tensor) -> NDArray[Any]:
        name, number = self._input_names[position], self._inputs[position].type
        if name not in feeds:
            raise InputError(f"input '{name}' is missing")
        declared = _TYPE_NAMES[number]
        array = as_dense_array(feeds[name], name, declared)
        if array.dtype != numpy_dtype(declared) or array.ndim > _MAX_RANK:
            raise InputError(
                f"input '{name}' is {describe_value(array)}, but the model takes {declared}"
            )
        tensor.type, tensor.rank, tensor.shape[: array.ndim] = number, array.ndim, array.shape
        tensor.data, tensor.bytes = array.ctypes.data, array.nbytes
        return array

    def run(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]
    ) -> list[NDArray[Any]]:
        """The named outputs, or all of them."""
        handle = self._handle  # It keeps the model open until this run ends.
        if not handle:
            raise RunError("the model is closed")
        names = [output.name for output in self._outputs]
        for kind, asked, known in [
            ("input", feeds, self._input_names),
            ("output", output_names, names),
        ]:
            if unknown := set(asked or ()).difference(known):
                raise InputError(
                    f"unknown {kind} '{min(unknown)}'; the model has {', '.join(known)}"
                )
        inputs, outputs, error = (_Tensor * len(self._inputs))(), (_Tensor * len(names))(), _Error()
        arrays = [self._read(i, feeds, tensor) for i, tensor in enumerate(inputs)]
        self._run(handle, inputs, len(arrays), outputs, len(names), ctypes.byref(error))
        error.raise_if_set()
        results = [output.take() for output in outputs]
        return [results[names.index(name)] for name in output_names] if output_names else results

    def close(self) -> None:
        """Frees the model, as soon as the runs in flight have ended."""
        self._handle = ctypes.c_void_p()

    def __enter__(self) -> "ExportedModel":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
