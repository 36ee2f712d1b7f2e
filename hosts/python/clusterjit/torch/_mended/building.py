"""What the translations are written with."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from onnxscript import ir
from onnxscript import opset18 as op

__all__ = ["TRANSLATIONS", "DataType", "aten", "op"]

aten = torch.ops.aten
DataType = ir.DataType
TRANSLATIONS: dict[Any, Callable[..., Any]] = {}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def translates(*targets: Any) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        TRANSLATIONS.update(dict.fromkeys(targets, function))
        return function

    return register


def typed(value: Any, dtype: Any) -> Any:
    """A value or Python's numbers as `dtype`. The exporter takes floats through float32."""
    if not isinstance(value, ir.Value):
        with np.errstate(over="ignore"):
            return op.Constant(value=ir.tensor(np.array(value).astype(dtype.numpy()), dtype=dtype))
    return value if value.dtype == dtype else op.Cast(value, to=dtype)


def chosen_type(dtype: int | None, default: Any) -> Any:
    """The exporter spells an absent `dtype` as -1 or None."""
    return default if dtype in (-1, None) else DataType(dtype)


def working_type(dtype: Any) -> Any:
    return DataType.FLOAT if dtype in (DataType.FLOAT16, DataType.BFLOAT16) else dtype


def formula(function: Callable[..., Any]) -> Callable[..., Any]:
    """Calls `function(number, *operands)`, where `number` makes constants of the operands' type.

    As in PyTorch's kernels, 16-bit floats are widened first and the result is rounded once.
    """

    def translate(*operands: Any) -> Any:
        dtype = next(operand.dtype for operand in operands if isinstance(operand, ir.Value))
        number = functools.partial(typed, dtype=working_type(dtype))
        result = function(number, *map(number, operands))
        return result if working_type(dtype) == dtype else op.Cast(result, to=dtype)

    return translate


def extent(x: Any, axis: int) -> Any:
    """As a vector of one element."""
    axis %= len(x.shape)
    return op.Shape(x, start=axis, end=axis + 1)
