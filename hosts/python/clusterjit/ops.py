"""Ops that the caller defines, for `InferenceSession(model, ops=[...])`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from clusterjit._base.arrays import as_dense_array, numpy_dtype

if TYPE_CHECKING:
    import onnx

    from clusterjit._native import OpDescription, OpFunction


class TensorType(NamedTuple):
    """What a shape function takes for each input, and gives for each output."""

    dtype: Any  # Whatever np.dtype() takes. Strings are `object`.
    shape: Sequence[int]


class Op(NamedTuple):
    """An op of your own, defined by either a kernel or a decomposition.

    Attributes:
        kernel: runs between clusters. It takes the node's inputs as read-only arrays, or None where
            one is omitted, and its attributes as keywords. It returns an array, or a tuple of them.
        shape_function: takes and returns a TensorType in place of each array. It is called before
            each call of the kernel, and also as the model loads, with trial extents for dimensions
            that are not fixed. Leave it out if the shapes depend on the data.
        decomposition: an ONNX function of any name, as a FunctionProto, its bytes or its text. Its
            nodes replace the op's, so they are fused with their neighbours and enter the cache's
            fingerprint.
    """

    domain: str
    name: str
    kernel: Callable[..., Any] | None = None
    shape_function: Callable[..., Any] | None = None
    decomposition: onnx.FunctionProto | bytes | str | None = None


def describe_ops(ops: Iterable[Op]) -> list[OpDescription]:
    """The ops as the native session takes them."""
    return [_describe(op) for op in ops]


def _describe(op: Op) -> OpDescription:
    if not isinstance(op, Op):
        raise TypeError(f"ops must be a list of clusterjit.Op, not of {type(op).__name__}")
    if not isinstance(op.domain, str) or not isinstance(op.name, str):
        raise TypeError("an op's domain and name must be str")
    for role, function in {"kernel": op.kernel, "shape function": op.shape_function}.items():
        if function is not None and not callable(function):
            raise TypeError(f"the {role} of op '{op.name}' is not callable")
    decomposition = op.decomposition or b""
    if not isinstance(decomposition, str | bytes):
        if not hasattr(decomposition, "SerializeToString"):
            raise TypeError(f"the decomposition of op '{op.name}' is not an ONNX function")
        decomposition = decomposition.SerializeToString()
    return (
        op.domain,
        op.name,
        None if op.kernel is None else _adapt_kernel(op.kernel),
        None if op.shape_function is None else _adapt_shape_function(op.shape_function),
        decomposition,
    )


def _adapt_kernel(kernel: Callable[..., Any]) -> OpFunction:
    def call(inputs: list[Any], attributes: dict[str, Any], count: int) -> list[Any]:
        outputs = _per_output(kernel(*inputs, **attributes), count, "kernel")
        return [
            None if output is None else as_dense_array(output, f"output {i}", None)
            for i, output in enumerate(outputs)
        ]

    return call


def _adapt_shape_function(function: Callable[..., Any]) -> OpFunction:
    def call(inputs: list[Any], attributes: dict[str, Any], count: int) -> list[Any]:
        types = [given and TensorType(numpy_dtype(given[0]), tuple(given[1])) for given in inputs]
        outputs = _per_output(function(*types, **attributes), count, "shape function")
        return [None if output is None else _describe_type(output) for output in outputs]

    return call


def _per_output(result: object, count: int, role: str) -> Sequence[Any]:
    """A node may leave out an op's last outputs."""
    several = isinstance(result, tuple | list) and not isinstance(result, TensorType)
    results: Any = result if several else [result]
    if len(results) < count:
        raise ValueError(f"the {role} gave {len(results)} of the node's {count} outputs")
    return list(results[:count])


def _describe_type(output: object) -> tuple[str, list[int]]:
    if not isinstance(output, TensorType):
        raise TypeError(
            f"a shape function gives clusterjit.TensorType, not {type(output).__name__}"
        )
    dtype = np.dtype(output.dtype)
    shape = [operator.index(extent) for extent in output.shape]
    if not all(0 <= extent < 2**63 for extent in shape):
        raise ValueError(f"an output cannot have the shape {shape}")
    return "string" if dtype.kind in "OUST" else dtype.name, shape
