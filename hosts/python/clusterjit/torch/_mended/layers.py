"""Reductions, matrix products, pooling and attention."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from clusterjit.torch._mended.arithmetic import scaled
from clusterjit.torch._mended.building import (
    DataType,
    aten,
    chosen_type,
    extent,
    op,
    translates,
    typed,
    working_type,
)

Axes = int | Sequence[int] | None


def _axes(x: Any, dim: Axes) -> Any:
    """None stands for all of them, which for a scalar are none."""
    axes = [dim] if isinstance(dim, int) else list(dim or ())
    return axes if axes and len(x.shape) else None


@translates(aten.mean.dim)
def _mean(x: Any, dim: Axes, keepdim: bool = False, dtype: int | None = None) -> Any:
    return op.ReduceMean(typed(x, chosen_type(dtype, x.dtype)), _axes(x, dim), keepdims=keepdim)


@translates(aten.amax.default)
def _amax(x: Any, dim: Axes = None, keepdim: bool = False) -> Any:
    return op.ReduceMax(x, _axes(x, dim), keepdims=keepdim)


@translates(aten.amin.default)
def _amin(x: Any, dim: Axes = None, keepdim: bool = False) -> Any:
    return op.ReduceMin(x, _axes(x, dim), keepdims=keepdim)


@translates(aten.any.default, aten.any.dim, aten.any.dims)
def _any(x: Any, dim: Axes = None, keepdim: bool = False) -> Any:
    """The largest of no flags must be false, so they are unsigned."""
    flags = op.Cast(typed(x, DataType.BOOL), to=DataType.UINT8)
    return op.Cast(op.ReduceMax(flags, _axes(x, dim), keepdims=keepdim), to=DataType.BOOL)


@translates(torch.ops.prims.var.default)
def _variance(x: Any, dim: Axes, correction: float | None = 1, **keywords: Any) -> Any:
    axes = _axes(x, dim)
    deviations = x - op.ReduceMean(x, axes)
    extents = op.Gather(op.Shape(x), axes) if axes else op.Shape(x)
    count = op.Cast(op.ReduceProd(extents, keepdims=0), to=x.dtype)
    freedom = op.Max(count - typed(correction or 0, x.dtype), typed(0, x.dtype))
    return op.ReduceSum(deviations * deviations, axes, keepdims=0) / freedom


def _adding(multiply: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """With a beta of 0 the addend is not read, so that its NaN is not passed on."""

    def translate(x: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
        product = scaled(multiply(a, b), alpha, a.dtype)
        return product if beta == 0 else product + scaled(x, beta, a.dtype)

    return translate


_add_product = translates(aten.addmv.default, aten.baddbmm.default)(_adding(op.MatMul))
translates(aten.addr.default)(_adding(lambda a, b: op.Unsqueeze(a, [1]) * b))
translates(aten.addbmm.default)(
    _adding(lambda a, b: op.ReduceSum(op.MatMul(a, b), [0], keepdims=0))
)


@translates(aten.addmm.default)
def _addmm(x: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    return op.Gemm(a, b, x) if beta == alpha == 1 else _add_product(x, a, b, beta, alpha)


def _average_pool(rank: int) -> Callable[..., Any]:
    def translate(
        x: Any,
        kernel_size: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        size, strides, pads = (
            list(given) * (rank // len(given))
            for given in (kernel_size, stride or kernel_size, padding)
        )
        has_batch = len(x.shape) == rank + 2
        means = op.AveragePool(
            x if has_batch else op.Unsqueeze(x, [0]),
            kernel_shape=size,
            strides=strides,
            pads=pads * 2,
            ceil_mode=int(ceil_mode),
            count_include_pad=int(count_include_pad or bool(divisor_override)),
        )
        if divisor_override:
            means = scaled(means, math.prod(size) / divisor_override, x.dtype)
        return means if has_batch else op.Squeeze(means, [0])

    return translate


translates(aten.avg_pool2d.default)(_average_pool(2))
translates(aten.avg_pool3d.default)(_average_pool(3))


@translates(aten._scaled_dot_product_flash_attention_for_cpu.default)
def _attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    """A query whose keys are all masked gives zeros. The second result is only a placeholder."""
    dtype = working_type(query.dtype)
    q, k, v = (typed(x, dtype) for x in (query, key, value))
    if key.shape[1] != query.shape[1]:
        heads = extent(query, 1)
        groups = op.Range(0, op.Squeeze(heads), 1) / (heads / extent(key, 1))
        k, v = op.Gather(k, groups, axis=1), op.Gather(v, groups, axis=1)
    if scale is None:
        factor = op.Reciprocal(op.Sqrt(op.Cast(extent(query, 3), to=dtype)))
    else:
        factor = typed(scale, dtype)
    scores = op.MatMul(q, op.Transpose(k, perm=[0, 1, 3, 2])) * factor

    hidden = typed(-math.inf, dtype)
    mask = None if attn_mask is None else typed(attn_mask, dtype)
    if mask is not None:
        scores = scores + mask
    if is_causal:
        rows, columns = (op.Range(0, op.Squeeze(extent(x, 2)), 1) for x in (query, key))
        is_later = op.Greater(columns, op.Unsqueeze(rows, [1]))
        scores = op.Where(is_later, hidden, scores)
        mask = None if mask is None else op.Where(is_later, hidden, mask)
    result = op.MatMul(op.Softmax(scores, axis=-1), v)
    if mask is not None:
        result = op.Where(op.Equal(op.ReduceMax(mask, [-1]), hidden), typed(0, dtype), result)
    return op.Cast(result, to=query.dtype), op.Identity(hidden)
