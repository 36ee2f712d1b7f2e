"""Reads inputs from .npy, .npz and ONNX's .pb files, and writes outputs as .npz."""

from __future__ import annotations

import contextlib
import pathlib
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from clusterjit import _native
from clusterjit._base import arrays
from clusterjit.cli import output_files
from clusterjit.errors import InputError


@contextlib.contextmanager
def _reading(path: pathlib.Path, expected: str) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # NumPy, zipfile, protobuf and onnx each raise their own.
        raise InputError(f"{path} is not {expected}: {error}") from None


def _restore_type(array: NDArray[Any], declared: _native.ValueDescription | None) -> NDArray[Any]:
    """NumPy's files hold the types of ml_dtypes as plain bytes."""
    if array.dtype.kind == "V" and declared and declared[3]:
        dtype = arrays.numpy_dtype(declared[3])
        if dtype.itemsize == array.itemsize and not dtype.hasobject:
            return array.view(dtype)
    return array


def _parse_proto(serialized: bytes, declared: _native.ValueDescription | None) -> Any:
    import onnx
    from onnx import numpy_helper

    kind, is_optional = declared[1:3] if declared else ("tensor", False)
    if is_optional:
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(serialized))
    if kind == "sequence":
        return numpy_helper.to_list(onnx.SequenceProto.FromString(serialized))
    if kind == "map":
        return numpy_helper.to_dict(onnx.MapProto.FromString(serialized))
    tensor = onnx.TensorProto.FromString(serialized)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("its data is in another file")
    return numpy_helper.to_array(tensor)


def read_value(path: pathlib.Path, declared: _native.ValueDescription | None) -> Any:
    with _reading(path, "a .npy file or an ONNX value") as file:
        is_npy = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
        file.seek(0)
        if is_npy:
            return _restore_type(np.load(file, allow_pickle=False), declared)
        if path.suffix == ".npz":
            raise ValueError("pass an archive with --inputs")
        return _parse_proto(file.read(), declared)


def read_archive(
    path: pathlib.Path, declared: Mapping[str, _native.ValueDescription]
) -> dict[str, Any]:
    with (
        _reading(path, "a .npz archive") as file,
        np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
    ):
        return {name: _restore_type(archive[name], declared.get(name)) for name in archive}


def _flatten(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(value, list):
        for position, element in enumerate(value):
            yield from _flatten(f"{name}/{position}", element)
    elif isinstance(value, dict):
        yield f"{name}/keys", np.array(list(value.keys()))
        yield f"{name}/values", np.array(list(value.values()))
    elif value is None:
        return
    elif value.dtype.hasobject:
        yield name, value.astype(str)
    elif value.dtype.isbuiltin != 1:
        yield name, value.view(f"V{value.itemsize}")
    else:
        yield name, value


def _write_members(file: BinaryIO, values: Mapping[str, Any]) -> None:
    # np.savez takes names as keywords, so it cannot save one called "file".
    with zipfile.ZipFile(file, "w") as archive:
        for output, value in values.items():
            for name, array in _flatten(output, value):
                with archive.open(name + ".npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def write_archive(path: pathlib.Path, values: Mapping[str, Any]) -> None:
    with output_files.replacing(path) as file:
        _write_members(file, values)
