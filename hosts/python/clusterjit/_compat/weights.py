"""Gives a model the weights that its SessionOptions hold."""

from __future__ import annotations

import os
import pathlib
import stat
from collections.abc import Iterator
from typing import Any

from clusterjit import _native
from clusterjit._base import optional
from clusterjit._compat.settings import DATA_FOLDER_ENTRY, SessionOptions
from clusterjit.errors import ModelError, ModelNotFoundError
from clusterjit.metadata import describe_value


def with_weights(model: str | bytes, settings: SessionOptions) -> str | _native.Source:
    """What to open in place of `model`, which is a path or serialized."""
    folder = settings._entries.get(DATA_FOLDER_ENTRY) if isinstance(model, bytes) else None
    if not settings._initializers and not folder:
        if isinstance(model, bytes):
            return model, settings._external_data
        if not settings._external_data:
            return model

    onnx = optional.require("onnx", "supplying a model's weights through SessionOptions")
    proto = _parse(onnx, model)
    external_data = dict(settings._external_data)
    tensors = {tensor.name: tensor for tensor in proto.graph.initializer}
    for position, (name, array) in enumerate(settings._initializers.items()):
        if name not in tensors:
            raise ModelError(f"the model has no initializer '{name}' to replace")
        old, new = tensors[name], onnx.numpy_helper.from_array(array, name)
        if (old.data_type, old.dims) != (new.data_type, new.dims):
            declared = f"{onnx.helper.tensor_dtype_to_np_dtype(old.data_type)}{list(old.dims)}"
            raise ModelError(f"initializer '{name}' is {declared}, not {describe_value(array)}")
        if new.raw_data:  # Kept apart, since a message holds at most 2 GiB.
            location = f"<initializer {position}>"
            external_data[location] = new.raw_data
            onnx.external_data_helper.set_external_data(new, location)
            new.ClearField("raw_data")
        old.CopyFrom(new)
    if isinstance(model, str):
        _load_other_external_data(onnx, proto, os.path.dirname(model), external_data)
    elif folder:
        for location in set(_locations(onnx, proto)) - external_data.keys():
            external_data[location] = _read_from_folder(folder, location)
        if not settings._initializers:
            return model, external_data
    return proto.SerializeToString(), external_data


def _locations(onnx: Any, message: Any) -> Iterator[str]:
    """Of the external data of every tensor in `message`, however deep."""
    if isinstance(message, onnx.TensorProto):
        if onnx.external_data_helper.uses_external_data(message):
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(onnx, part)


def _read_from_folder(folder: str, location: str) -> bytes:
    try:
        root = pathlib.Path(folder).resolve()
        path = (root / location).resolve()
        if not path.is_relative_to(root):
            raise ValueError(f"it lies outside '{folder}'")
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("it is not a regular file")
        return path.read_bytes()
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        kind = ModelNotFoundError if isinstance(error, FileNotFoundError) else ModelError
        raise kind(f"cannot load external data {location!r}: {error}") from None


def _parse(onnx: Any, model: str | bytes) -> Any:
    from google.protobuf.message import DecodeError

    what = f"model '{model}'" if isinstance(model, str) else "the model from bytes"
    try:
        content = pathlib.Path(model).read_bytes() if isinstance(model, str) else model
        return onnx.ModelProto.FromString(content)
    except OSError as error:
        kind = ModelNotFoundError if isinstance(error, FileNotFoundError) else ModelError
        raise kind(f"cannot load {what}: {error.strerror}") from None
    except DecodeError:
        raise ModelError(f"cannot load {what}: it is not a binary ONNX model") from None


def _load_other_external_data(onnx: Any, proto: Any, folder: str, given: dict[str, bytes]) -> None:
    helper = onnx.external_data_helper
    for tensor in proto.graph.initializer:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if not helper.uses_external_data(tensor) or entries.get("location") in given:
            continue
        try:
            helper.load_external_data_for_tensor(tensor, folder)
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise ModelError(f"cannot load initializer '{tensor.name}': {error}") from None
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
