"""Carries values and exceptions between the installed ONNX Runtime's classes and ours."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from clusterjit import errors
from clusterjit._compat import values
from clusterjit.capi import onnxruntime_pybind11_state as aliases
from clusterjit.errors import Error, InputError


@functools.cache
def onnxruntime() -> Any:
    return importlib.import_module("onnxruntime")


class _Memory:
    """Lets an array keep alive the OrtValue whose memory it views."""

    def __init__(self, owner: object, view: Any) -> None:
        self._owner = owner
        self.__array_interface__ = view.reshape(-1).view(np.uint8).__array_interface__


def from_ort_value(name: str, value: Any) -> Any:
    """An OrtValue's tensor, in its memory. Anything else stays as it is."""
    if not isinstance(value, onnxruntime().OrtValue):
        return values.unwrap(value)
    if not value.is_tensor() or value.device_name() != "cpu":
        raise InputError(f"the OrtValue for '{name}' is not a tensor on the CPU")
    if value.data_type() == "tensor(string)":
        return value.numpy()
    view = values.array_at(name, value.data_ptr(), value.element_type(), value.shape())
    if view.size == 0:
        return view
    return np.asarray(_Memory(value, view)).view(view.dtype).reshape(view.shape)


def from_ort_values(feeds: Any) -> Any:
    if not isinstance(feeds, Mapping):
        return feeds  # The session says what is wrong with it.
    return {
        name: value if type(value) is np.ndarray else from_ort_value(name, value)
        for name, value in feeds.items()
    }


def to_ort_value(value: values.OrtValue) -> Any:
    """Ours stands in for what Python cannot put into an OrtValue: strings, sequences and maps."""
    if not value.is_tensor() or value.numpy().dtype.hasobject:
        return value
    array, make = value.numpy(), onnxruntime().OrtValue
    if array.dtype.isbuiltin == 1:
        return make.ortvalue_from_numpy(array)
    if array.dtype.name in values.PACKED_TYPES:
        return value
    bits = array.view(f"u{array.itemsize}")
    return make.ortvalue_from_numpy_with_onnx_type(bits, value.element_type())


@functools.cache
def _catchable_class(ours: Any) -> type[Error]:
    theirs = importlib.import_module("onnxruntime.capi.onnxruntime_pybind11_state")
    bases = [
        getattr(theirs, name)
        for name, alias in vars(aliases).items()
        if isinstance(alias, type) and issubclass(ours, alias) and hasattr(theirs, name)
    ]
    if issubclass(ours, InputError):  # ONNX Runtime's for a node that fails, and for a binding.
        bases += [theirs.RuntimeException, RuntimeError]
    members = {
        "__module__": ours.__module__,
        "__reduce__": lambda self: (_catchable, (ours, self.args)),
    }
    return type(ours.__name__, (ours, *bases), members)


def _catchable(ours: Any, arguments: tuple[object, ...]) -> Error:
    return _catchable_class(ours)(*arguments)


def catchable(error: Error) -> Error:
    """The same error, of a class that also derives from ONNX Runtime's for that case."""
    if type(error) not in vars(errors).values():
        return error
    return _catchable(type(error), error.args)
