"""Reads NumPy's arguments into a description of the call that holds no array."""

import math
import operator
import string
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clusterjit.errors import InputError, OptionError

Path: TypeAlias = tuple[tuple[int, ...], ...]

# In NumPy's order, which decides that of an implicit result.
LETTERS = string.ascii_uppercase + string.ascii_lowercase
# NumPy's and opt_einsum's names for a search.
SEARCHES = ("greedy", "optimal", "auto", "auto-hq", "dp")
STRATEGIES = ("model", "timed")
RUNTIMES = ("compiled", "evaluator", "onnxruntime")
TYPES = {"bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


class Operand(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: tuple[int, ...]  # Its axes, from the outermost in memory to the innermost.
    is_dense: bool = True

    def bytes(self) -> float:
        return math.prod(map(float, self.shape)) * self.dtype.itemsize


class Request(NamedTuple):
    equation: str
    operands: tuple[Operand, ...]
    dtype: np.dtype[Any]
    is_column_major: bool
    may_be_view: bool
    path: Path | None  # None searches, and an empty one goes from left to right.
    strategy: str
    runtime: str
    cache: bool
    options: dict[str, Any]


def from_interleaved(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The equation and operands of `operand, labels, operand, labels... [, result labels]`."""
    pairs = len(arguments) // 2
    if pairs == 0:
        raise InputError("einsum takes an equation and operands, or operands and lists of labels")
    terms = [_term(arguments[2 * i + 1], f"operand {i}") for i in range(pairs)]
    result = "->" + _term(arguments[-1], "the result") if len(arguments) % 2 else ""
    return ",".join(terms) + result, arguments[: 2 * pairs : 2]


def _term(labels: Any, owner: str) -> str:
    try:
        numbers = [label if label is ... else operator.index(label) for label in labels]
    except TypeError:
        raise TypeError(f"the labels of {owner} must be a list of ints and Ellipsis") from None
    for number in numbers:
        if number is not ... and not 0 <= number < len(LETTERS):
            raise InputError(f"{owner} has the label {number}, which is not from 0 to 51")
    return "".join("..." if number is ... else LETTERS[number] for number in numbers)


def describe_array(array: NDArray[Any]) -> Operand:
    order = tuple(range(array.ndim))
    if not array.flags.c_contiguous and all(array.strides):
        order = tuple(sorted(order, key=lambda axis: -abs(array.strides[axis])))
    is_dense = array.transpose(order).flags.c_contiguous
    return Operand(array.dtype, array.shape, order, is_dense)


def describe_shape(shape: Iterable[Any], dtype: DTypeLike, position: int) -> Operand:
    try:
        extents = tuple(map(operator.index, shape))
    except TypeError:
        raise InputError(f"operand {position} is neither an array nor a shape of ints") from None
    if not all(0 <= extent < 2**63 for extent in extents):
        raise InputError(f"operand {position} cannot have the shape {extents}")
    return Operand(np.dtype(dtype), extents, tuple(range(len(extents))))


def _path(optimize: Any) -> Path | None:
    if optimize is None or isinstance(optimize, bool | np.bool_):
        return None if optimize else ()
    problem = f"optimize must be True, False or a path such as [(1, 2), (0, 1)], not {optimize!r}"
    if not isinstance(optimize, Iterable):
        raise OptionError(problem)
    entries: list[Any] = [optimize] if isinstance(optimize, str) else list(optimize)
    if entries and isinstance(entries[0], str):
        name = entries.pop(0)
        if name in SEARCHES:
            return None
        if name != "einsum_path":
            raise OptionError(problem)
    try:
        path = tuple(tuple(map(operator.index, entry)) for entry in entries)
    except TypeError:
        raise OptionError(problem) from None
    if any(abs(position) >= 2**63 for entry in path for position in entry):
        raise OptionError(problem)
    return path


def _choice(name: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _supported(dtype: np.dtype[Any], owner: str) -> np.dtype[Any]:
    if dtype.name not in TYPES:
        raise TypeError(f"{owner} has the type {dtype}, which einsum does not support")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _result_type(
    operands: Sequence[Operand], out: NDArray[Any] | None, dtype: DTypeLike | None, casting: Any
) -> np.dtype[Any]:
    if dtype is None:
        types = {operand.dtype for operand in operands}
        dtype = np.result_type(*types, *([] if out is None else [out.dtype]))
    result = _supported(np.dtype(dtype), "the result")
    casts = [(f"operand {i}", operand.dtype, result) for i, operand in enumerate(operands)]
    for owner, source, target in casts + ([] if out is None else [("out", result, out.dtype)]):
        if not np.can_cast(source, target, casting):
            raise TypeError(
                f"{owner}: casting='{casting}' allows no cast from {source} to {target}"
            )
    return result


def make_request(
    equation: str,
    operands: Sequence[Operand],
    /,
    *,
    out: object = None,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    casting: str = "safe",
    optimize: object = True,
    strategy: str = "model",
    runtime: str = "compiled",
    cache: bool = True,
    **options: object,
) -> Request:
    if not operands:
        raise InputError(f"the equation {equation!r} is given no operands")
    if out is not None and not isinstance(out, np.ndarray):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    operands = [
        operand._replace(dtype=_supported(operand.dtype, f"operand {i}"))
        for i, operand in enumerate(operands)
    ]
    result = _result_type(operands, out, dtype, casting)
    order = _choice("order", "K" if order is None else str(order).upper(), list("KCFA"))
    if order == "A":
        is_reversed = [o.order == tuple(reversed(range(len(o.shape)))) for o in operands]
        order = "F" if all(is_reversed) else "C"
    return Request(
        equation,
        tuple(operands),
        result,
        is_column_major=order == "F",
        may_be_view=order == "K" and result == operands[0].dtype,
        path=_path(optimize),
        strategy=_choice("strategy", strategy, STRATEGIES),
        runtime=_choice("runtime", runtime, RUNTIMES),
        cache=bool(cache),
        options=options,
    )
