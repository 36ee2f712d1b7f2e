"""Ops that move elements, or choose them by their indices."""

import math
from typing import Any

import numpy as np

from clusterjit.torch._mended.arithmetic import floor_of_integers
from clusterjit.torch._mended.building import DataType, aten, op, translates, typed

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _positions(index: Any) -> Any:
    """ONNX counts a negative index from the end. Here it fails the run, and PyTorch raises."""
    index = typed(index, DataType.INT64)
    return op.Where(op.Less(index, 0), typed(2**62, DataType.INT64), index)


def _with_an_axis(x: Any, value: Any) -> Any:
    """PyTorch indexes a scalar as a vector. `value` has the shape of `x`."""
    return value if len(x.shape) else op.Unsqueeze(value, [0])


def _shaped_as(x: Any, value: Any) -> Any:
    return value if len(x.shape) else op.Squeeze(value, [0])


@translates(aten.embedding.default)
def _embedding(weight: Any, indices: Any, *for_training: Any, **keywords: Any) -> Any:
    return op.Gather(weight, _positions(indices))


@translates(aten.index_select.default)
def _index_select(x: Any, dim: int, index: Any) -> Any:
    positions = _with_an_axis(index, _positions(index))
    return _shaped_as(x, op.Gather(_with_an_axis(x, x), positions, axis=dim))


@translates(aten.gather.default)
def _gather(x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    positions = _with_an_axis(index, _positions(index))
    return _shaped_as(index, op.GatherElements(_with_an_axis(x, x), positions, axis=dim))


@translates(aten.scatter_reduce.two)
def _scatter_reduce(
    x: Any, dim: int, index: Any, source: Any, reduce: str | None, include_self: bool = True
) -> Any:
    positions = _with_an_axis(index, _positions(index))
    shape = op.Shape(positions)

    def scatter(target: Any, updates: Any, reduction: str = "none") -> Any:
        return op.ScatterElements(target, positions, updates, axis=dim, reduction=reduction)

    def filled(number: Any) -> Any:
        return op.Expand(typed(number, x.dtype), shape)

    result = _with_an_axis(x, x)
    if not include_self:
        result = scatter(result, filled(_identity(reduce, x.dtype)))
    if hasattr(source, "shape"):  # It may be larger than the index.
        updates = op.Slice(_with_an_axis(source, source), [0] * max(len(index.shape), 1), shape)
    else:
        updates = filled(source)
    result = scatter(result, updates, _REDUCTIONS[reduce] if reduce else "none")
    if reduce == "mean":
        own = op.Expand(typed(include_self, x.dtype), op.Shape(result))
        counts = op.Max(scatter(own, filled(1), "add"), typed(1, x.dtype))
        is_float = x.dtype.is_floating_point()
        result = result / counts if is_float else floor_of_integers(result, counts, x.dtype)
    return _shaped_as(x, result)


def _identity(reduce: str | None, dtype: Any) -> Any:
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if dtype.is_floating_point():
        return -math.inf if reduce == "amax" else math.inf
    if dtype == DataType.BOOL:
        return reduce == "amin"
    return dtype.min if reduce == "amax" else dtype.max


@translates(aten.scatter.src, aten.scatter.value)
def _scatter(x: Any, dim: int, index: Any, source: Any) -> Any:
    return _scatter_reduce(x, dim, index, source, None)


@translates(aten.scatter_add.default)
def _scatter_add(x: Any, dim: int, index: Any, source: Any) -> Any:
    return _scatter_reduce(x, dim, index, source, "sum")


@translates(aten.cat.default)
def _cat(tensors: list[Any], dim: int = 0) -> Any:
    """An empty vector may stand among tensors of any shape."""
    kept = [x for x in tensors if list(x.shape) != [0]]
    return op.Concat(*kept, axis=dim) if kept else op.Identity(tensors[0])


@translates(aten.squeeze.dim)
def _squeeze(x: Any, dim: int) -> Any:
    """`torch.compile` never leaves an extent of 1 dynamic."""
    return op.Squeeze(x, [dim]) if len(x.shape) and x.shape[dim] == 1 else op.Identity(x)


@translates(aten.diagonal.default, aten.diagonal_copy.default)
def _diagonal(x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    """The exporter multiplies by a mask, which lets NaN in from the other elements."""
    rank = len(x.shape)
    pair = [dim1 % rank, dim2 % rank]
    matrices = op.Transpose(x, perm=pair + [axis for axis in range(rank) if axis not in pair])
    first = np.array([max(-offset, 0), max(offset, 0)])
    room = op.Shape(matrices, end=2) - typed(first, DataType.INT64)
    length = op.Max(op.Min(op.Gather(room, 0), op.Gather(room, 1)), typed(0, DataType.INT64))
    points = op.Unsqueeze(op.Range(0, length, 1), [1]) + typed(first, DataType.INT64)
    return op.Transpose(op.GatherND(matrices, points), perm=[*range(1, rank - 1), 0])


@translates(aten.sort.stable)
def _sort(x: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    vectors = _with_an_axis(x, x)
    count = op.Gather(op.Shape(vectors), [dim])
    return [_shaped_as(x, y) for y in op.TopK(vectors, count, axis=dim, largest=int(descending))]
