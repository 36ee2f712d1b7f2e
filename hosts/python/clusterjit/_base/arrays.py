"""The slow path of reading an input: whatever is not already a dense array in native order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clusterjit.errors import InputError


def numpy_dtype(name: str) -> np.dtype[Any]:
    """NumPy's type for one of our element types. Only the rare ones need ml_dtypes."""
    if name == "string":
        return np.dtype(object)
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def as_dense_array(value: object, name: str, declared: str | None) -> NDArray[Any]:
    """Arrays keep their element type. Python's own numbers and lists take the declared one."""
    try:
        if hasattr(value, "dtype") or hasattr(value, "__array__") or declared is None:
            array = np.asarray(value)
        else:
            array = _from_python(value, declared)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"input '{name}' cannot be read as {declared}: {error}") from None
    if array.dtype.kind in "UST":
        array = array.astype(object)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.require(array, native, ["C_CONTIGUOUS", "ALIGNED"])


def _from_python(value: object, declared: str) -> NDArray[Any]:
    dtype = numpy_dtype(declared)
    if declared == "string":
        return np.array(value, dtype)
    given = np.asarray(value)
    if given.dtype.kind in "OUSc":
        raise TypeError("it holds something other than real numbers of up to 64 bits")
    array = np.array(value, dtype)
    if "float" not in declared and not np.array_equal(array, given):
        raise ValueError("that would change its values")
    return array
