"""ONNX Runtime's OrtValue and IOBinding, over NumPy arrays."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from clusterjit import _native, metadata
from clusterjit._base import arrays
from clusterjit.errors import InputError, RunError

if TYPE_CHECKING:
    from clusterjit._compat.resources import OrtMemoryInfo
    from clusterjit._compat.settings import RunOptions

# ONNX's TensorProto.DataType numbers these from 1.
_ELEMENT_TYPES = [
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool"),
    *("float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    *("uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2"),
    *("float6_e2m3fn", "float6_e3m2fn"),
]
# ONNX Runtime's buffers pack these end to end, and NumPy's arrays do not.
PACKED_TYPES = {"uint4", "int4", "float4_e2m1fn", "uint2", "int2", "float6_e2m3fn", "float6_e3m2fn"}


def _check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise InputError(f"there is no '{device_type}' device: clusterjit runs on 'cpu'")


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type, or ONNX's number for one."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if not 1 <= element_type <= len(_ELEMENT_TYPES):
        raise InputError(f"{element_type} is not one of ONNX's element types")
    return arrays.numpy_dtype(_ELEMENT_TYPES[element_type - 1])


def _buffer_dtype(element_type: Any) -> np.dtype[Any]:
    dtype = _dtype(element_type)
    if dtype.kind in "OUST" or dtype.name in PACKED_TYPES:
        raise InputError(f"raw memory cannot be read as {_type_name(dtype)}: pass an array")
    return dtype


def _type_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OUST" else dtype.name


def array_at(name: str, address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    """A view of memory that the caller keeps alive."""
    dtype, extents = _buffer_dtype(element_type), [operator.index(extent) for extent in shape]
    if min(extents, default=0) < 0:
        raise InputError(f"'{name}' cannot have the shape {extents}")
    size = math.prod(extents) * dtype.itemsize
    if size == 0:
        return np.empty(extents, dtype)
    if address <= 0:
        raise InputError(f"'{name}' cannot be bound to the address {address}")
    return np.ndarray(extents, dtype, memoryview((ctypes.c_char * size).from_address(address)))


class OrtValue:
    """An input's or output's value. A tensor shares its memory with the array it was made from."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls,
        array: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        _check_device(device_type)
        if not isinstance(array, np.ndarray):
            raise TypeError(f"expected a NumPy array, not {type(array).__name__}")
        return cls(arrays.as_dense_array(array, "array", None))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, array: NDArray[Any], /, onnx_element_type: int
    ) -> Self:
        """Reads the array's bits as another type of the same size, such as uint16 as bfloat16."""
        dtype = _buffer_dtype(onnx_element_type)
        if dtype.itemsize != array.itemsize:
            raise InputError(f"{array.dtype} cannot be read as {dtype}, which has another size")
        return cls.ortvalue_from_numpy(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        _check_device(device_type if memory_info is None else memory_info.name)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, tensor: Any, /) -> Self:
        return cls.ortvalue_from_numpy(np.from_dlpack(tensor))

    def numpy(self) -> NDArray[Any]:
        """The tensor itself, not a copy."""
        if not isinstance(self._value, np.ndarray):
            raise RunError(f"this value is not a tensor: {metadata.describe_value(self._value)}")
        return self._value

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        target, source = self.numpy(), np.asarray(data)
        if (source.dtype, source.size) != (target.dtype, target.size):
            old, new = metadata.describe_value(target), metadata.describe_value(source)
            raise InputError(f"cannot update {old} from {new}")
        target[...] = source.reshape(target.shape)

    def data_ptr(self) -> int:
        return int(self.numpy().ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        """For example "tensor(float)"."""
        return _onnx_type(self._value)

    def element_type(self) -> int:
        tensor = self._value[0] if self.is_tensor_sequence() and self._value else self.numpy()
        return _ELEMENT_TYPES.index(_type_name(tensor.dtype)) + 1

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(
            isinstance(element, np.ndarray) for element in self._value
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def _onnx_type(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"tensor({metadata.onnx_name(_type_name(value.dtype))})"
    if isinstance(value, list):
        return f"seq({_onnx_type(value[0] if value else None)})"
    if isinstance(value, dict) and value:
        names = {int: "int64", float: "float", str: "string"}
        key, element = next(iter(value.items()))
        return f"map({names[type(key)]},tensor({names[type(element)]}))"
    return "undefined"


def unwrap(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise InputError(f"cannot copy {len(src)} tensors to {len(dst)}")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


class IOBinding:
    """Inputs and outputs that stay bound from run to run. Only bound outputs are returned."""

    def __init__(self, session: _native.Session) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, NDArray[Any]] = {}
        self._outputs: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any = None, *, array: Any = None) -> None:
        """`array` is release 0.1.0's name for `arr_on_cpu`."""
        self._session._find_input(name)
        self._inputs[name] = unwrap(array if arr_on_cpu is None else arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds memory that the caller keeps alive."""
        _check_device(device_type)
        self.bind_cpu_input(name, array_at(name, buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Binds memory that the caller keeps alive or, without it, has each run allocate anew."""
        _check_device(device_type)
        if buffer_ptr is None:
            self._session._find_output(name)
            self._buffers.pop(name, None)
            self._outputs[name] = OrtValue(None)
        elif element_type is None or shape is None:
            raise InputError(f"output '{name}' needs an element_type and a shape with its memory")
        else:
            buffer = array_at(name, buffer_ptr, element_type, shape)
            self.bind_ortvalue_output(name, OrtValue(buffer))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._session._find_output(name)
        buffer = ortvalue.numpy()
        if buffer.dtype.hasobject or not buffer.flags.carray or not buffer.dtype.isnative:
            raise InputError(f"output '{name}' needs a dense array of numbers, not read-only")
        self._buffers[name] = buffer
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return list(self._outputs.values())

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        import copy

        return [copy.deepcopy(unwrap(value)) for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Does nothing, as there is no device to wait for."""

    def synchronize_outputs(self) -> None:
        """Does nothing, as there is no device to wait for."""

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._outputs:
            raise InputError("no output is bound")
        names = list(self._outputs)
        results = self._session._run_into(names, self._inputs, run_options, self._buffers)
        for name, result in zip(names, results, strict=True):
            if name not in self._buffers:
                self._outputs[name] = OrtValue(result)


SessionIOBinding = IOBinding
