"""Elementwise functions, conversions and constants."""

import math
import operator
from collections.abc import Callable
from typing import Any

from clusterjit.torch._mended.building import (
    DataType,
    aten,
    chosen_type,
    formula,
    op,
    translates,
    typed,
)

Number = Callable[[float], Any]


def _log1p(number: Number, x: Any) -> Any:
    """The quotient undoes the rounding of 1 + x."""
    rounded = x + number(1)
    corrected = op.Log(rounded) * (x / (rounded - number(1)))
    is_own_result = op.Or(op.Equal(rounded, number(1)), op.Equal(x, number(math.inf)))
    return op.Where(is_own_result, x, corrected)


def _expm1(number: Number, x: Any) -> Any:
    return op.Tanh(x * number(0.5)) * (op.Exp(x) + number(1))


def _logaddexp(number: Number, a: Any, b: Any) -> Any:
    gap = op.Where(op.Equal(a, b), number(0), op.Abs(a - b))  # Infinities may be equal.
    return op.Max(a, b) + _log1p(number, op.Exp(op.Neg(gap)))


def _atan2(number: Number, y: Any, x: Any) -> Any:
    def has_sign_bit(value: Any) -> Any:
        return op.Less(op.Min(value, op.Reciprocal(value)), number(0))

    rise, run = op.Abs(y), op.Abs(x)
    angle = op.Atan(op.Where(op.Equal(rise, run), op.Sign(rise), rise / run))
    angle = op.Where(has_sign_bit(x), number(math.pi) - angle, angle)
    return op.Where(has_sign_bit(y), op.Neg(angle), angle)


def _xlogy(number: Number, x: Any, y: Any) -> Any:
    return op.Where(op.And(op.Equal(x, number(0)), op.Equal(y, y)), number(0), x * op.Log(y))


def _lerp(number: Number, start: Any, end: Any, weight: Any) -> Any:
    is_near = op.Less(op.Abs(weight), number(0.5))
    share = op.Where(is_near, weight, weight - number(1))
    return op.Where(is_near, start, end) + share * (end - start)


translates(aten.lerp.Scalar, aten.lerp.Tensor)(formula(_lerp))
translates(aten.xlogy.Tensor)(formula(_xlogy))
translates(aten.log1p.default)(formula(_log1p))
translates(aten.expm1.default)(formula(_expm1))
translates(aten.logaddexp.default)(formula(_logaddexp))
translates(aten.atan2.default)(formula(_atan2))


def _logarithm(base: int) -> Callable[[Any], Any]:
    """In float64, so that a power of the base gives a whole number."""
    return lambda x: op.Cast(
        op.Log(typed(x, DataType.DOUBLE)) / typed(math.log(base), DataType.DOUBLE), to=x.dtype
    )


translates(aten.log2.default)(_logarithm(2))
translates(aten.log10.default)(_logarithm(10))


@translates(aten.logit.default)
def _logit(x: Any, eps: float | None = None) -> Any:
    def compute(number: Number, x: Any) -> Any:
        if eps is not None and eps >= 0:
            low, high = number(eps), number(1) - number(eps)
            x = op.Where(op.Less(x, low), low, op.Min(x, high))
        return op.Log(x / (number(1) - x))

    return formula(compute)(x)


@translates(aten._prelu_kernel.default)
def _prelu(x: Any, slope: Any) -> Any:
    return op.Where(op.Greater(x, typed(0, x.dtype)), x, x * slope)


@translates(aten.sign.default)
def _sign(x: Any) -> Any:
    if x.dtype == DataType.BOOL:
        return op.Identity(x)
    return op.Where(op.Equal(x, x), op.Sign(x), typed(0, x.dtype))


def _is_infinite(*signs: float) -> Callable[[Any], Any]:
    """The exporter first rounds to float32, in which a large float64 is infinite."""
    return lambda x: op.IsInf(
        x if x.dtype == DataType.DOUBLE else typed(x, DataType.FLOAT),
        detect_negative=int(-1 in signs),
        detect_positive=int(1 in signs),
    )


translates(aten.isinf.default)(_is_infinite(-1, 1))
translates(aten.isneginf.default)(_is_infinite(-1))
translates(aten.isposinf.default)(_is_infinite(1))


def scaled(x: Any, factor: Any, dtype: Any) -> Any:
    return x if isinstance(factor, int | float) and factor == 1 else x * typed(factor, dtype)


def _type_of(*operands: Any) -> Any:
    return next(operand.dtype for operand in operands if hasattr(operand, "dtype"))


@translates(aten.add.Tensor, aten.add.Scalar)
def _add(a: Any, b: Any, alpha: Any = 1) -> Any:
    dtype = _type_of(a, b)
    if dtype == DataType.BOOL:
        return op.Or(typed(a, dtype), op.And(typed(b, dtype), typed(alpha, dtype)))
    return typed(a, dtype) + scaled(typed(b, dtype), alpha, dtype)


@translates(aten.sub.Tensor, aten.sub.Scalar)
def _subtract(a: Any, b: Any, alpha: Any = 1) -> Any:
    dtype = _type_of(a, b)
    return typed(a, dtype) - scaled(typed(b, dtype), alpha, dtype)


@translates(aten.mul.Scalar)
def _multiply(x: Any, factor: Any) -> Any:
    """The factor may depend on extents."""
    return (op.And if x.dtype == DataType.BOOL else op.Mul)(x, typed(factor, x.dtype))


@translates(aten.pow.Tensor_Scalar)
def _power(x: Any, exponent: Any) -> Any:
    if not x.dtype.is_floating_point():
        is_whole = isinstance(exponent, int) or getattr(exponent, "dtype", 0) == DataType.INT64
        dtype = DataType.INT64 if x.dtype == DataType.BOOL else x.dtype
        dtype = dtype if is_whole else DataType.FLOAT
        return op.Pow(typed(x, dtype), typed(exponent, dtype))
    # Except in float16 PyTorch takes roots, and that of -inf is NaN.
    if isinstance(exponent, float) and abs(exponent) == 0.5 and x.dtype != DataType.FLOAT16:
        return op.Sqrt(x) if exponent > 0 else op.Reciprocal(op.Sqrt(x))
    return op.Pow(x, typed(exponent, x.dtype))


def _divisor(b: Any, dtype: Any) -> Any:
    """An integer's zero fails the run, as an index out of range, so that PyTorch can raise."""
    if dtype.is_floating_point() or (isinstance(b, int) and b != 0):
        return typed(b, dtype)
    b = typed(b, dtype)
    position = op.Where(op.Equal(b, typed(0, dtype)), typed(2, DataType.INT64), 0)
    return b + op.Gather(typed([0, 1], dtype), position)


def _wraps(remainder: Any, b: Any, zero: Any) -> Any:
    """Whether rounding the quotient down differs from truncating it."""
    signs_differ = op.Xor(op.Less(remainder, zero), op.Less(b, zero))
    return op.And(op.Not(op.Equal(remainder, zero)), signs_differ)


@translates(aten.fmod.Tensor, aten.fmod.Scalar)
def _fmod(a: Any, b: Any) -> Any:
    return op.Mod(a, _divisor(b, a.dtype), fmod=1)


@translates(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(a: Any, b: Any) -> Any:
    dtype = _type_of(a, b)
    b = _divisor(b, dtype)
    remainder = op.Mod(typed(a, dtype), b, fmod=1)
    return op.Where(_wraps(remainder, b, typed(0, dtype)), remainder + b, remainder)


def _floor_of_floats(number: Number, a: Any, b: Any) -> Any:
    """As in Python, 1 // 0.1 is 9, although 1 / 0.1 rounds to 10."""
    remainder = op.Mod(a, b, fmod=1)
    whole = (a - remainder) / b - op.Where(_wraps(remainder, b, number(0)), number(1), number(0))
    floor = op.Floor(whole)
    nearest = op.Where(op.Greater(whole - floor, number(0.5)), floor + number(1), floor)
    return op.Where(op.Equal(b, number(0)), a / b, nearest)


def floor_of_integers(a: Any, b: Any, dtype: Any) -> Any:
    return a / b - op.Cast(_wraps(op.Mod(a, b, fmod=1), b, typed(0, dtype)), to=dtype)


@translates(aten.floor_divide.default, aten.floor_divide.Scalar)
def _floor_divide(a: Any, b: Any) -> Any:
    dtype = _type_of(a, b)
    if dtype.is_floating_point():
        return formula(_floor_of_floats)(a, b)
    return floor_of_integers(typed(a, dtype), _divisor(b, dtype), dtype)


@translates(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    dtype = _type_of(a, b)
    quotient = typed(a, dtype) / _divisor(b, dtype)
    if rounding_mode is None or not dtype.is_floating_point():
        return quotient
    quotient = op.Cast(quotient, to=dtype)  # A 16-bit float is rounded before it is truncated.
    return op.Floor(op.Abs(quotient)) * op.Sign(quotient)


@translates(operator.floordiv)
def _floor_divide_extents(a: Any, b: Any) -> Any:
    """Less its remainder the division is exact, and stays a formula of the extents."""
    a, b = typed(a, DataType.INT64), typed(b, DataType.INT64)
    return (a - op.Mod(a, b)) / b


def _converted(x: Any, dtype: Any) -> Any:
    """PyTorch wraps a float around a narrow integer's range, where Cast saturates."""
    if x.dtype.is_floating_point() and dtype.is_integer() and dtype.bitwidth < 32:
        x = op.Cast(x, to=DataType.INT32)
    return op.Cast(x, to=dtype)


@translates(aten._to_copy.default)
def _to_copy(x: Any, dtype: int | None = None, **placement: Any) -> Any:
    return _converted(x, chosen_type(dtype, x.dtype))


@translates(aten.copy.default)
def _copy(x: Any, source: Any, non_blocking: bool = False) -> Any:
    return op.Expand(_converted(source, x.dtype), op.Shape(x))


def _natural_type(*numbers: Any) -> Any:
    if any(isinstance(n, float) or getattr(n, "dtype", 0) == DataType.FLOAT for n in numbers):
        return DataType.FLOAT
    return DataType.BOOL if all(isinstance(n, bool) for n in numbers) else DataType.INT64


@translates(aten.scalar_tensor.default)
def _scalar_tensor(value: Any, dtype: int | None = None, **placement: Any) -> Any:
    return op.Identity(typed(value, chosen_type(dtype, DataType.FLOAT)))


@translates(aten.full.default)
def _full(size: Any, value: Any, dtype: int | None = None, **placement: Any) -> Any:
    shape = size or typed([], DataType.INT64)
    return op.Expand(typed(value, chosen_type(dtype, _natural_type(value))), shape)


@translates(aten.new_full.default)
def _new_full(x: Any, size: Any, value: Any, dtype: int | None = None, **placement: Any) -> Any:
    return _full(size, value, chosen_type(dtype, x.dtype))


@translates(aten.full_like.default, aten.fill.Scalar)
def _full_like(x: Any, value: Any, dtype: int | None = None, **placement: Any) -> Any:
    return op.Expand(typed(value, chosen_type(dtype, x.dtype)), op.Shape(x))


@translates(aten.masked_fill.Scalar)
def _masked_fill(x: Any, mask: Any, value: Any) -> Any:
    return op.Where(mask, typed(value, x.dtype), x)


@translates(aten.arange.start, aten.arange.start_step)
def _arange(start: Any, end: Any, step: Any = 1, dtype: int | None = None, **placement: Any) -> Any:
    """PyTorch counts and steps in int64 or float64, whatever the result's type."""
    natural = _natural_type(start, end, step)
    if natural == DataType.INT64:
        values = op.Range(*(typed(bound, natural) for bound in (start, end, step)))
    else:
        count = math.ceil((end - start) / step)
        positions = op.Cast(op.Range(0, count, 1), to=DataType.DOUBLE)
        values = typed(start, DataType.DOUBLE) + positions * typed(step, DataType.DOUBLE)
    return op.Cast(values, to=chosen_type(dtype, natural))


@translates(aten.arange.default)
def _arange_from_zero(end: Any, **keywords: Any) -> Any:
    return _arange(0, end, **keywords)
