"""A planned einsum, which can be inspected, exported and called."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clusterjit import _native
from clusterjit._base import optional
from clusterjit._einsum import progress
from clusterjit._einsum.candidates import EinsumCandidate, EinsumStep
from clusterjit._einsum.request import Request
from clusterjit.errors import InputError, OptionError
from clusterjit.session import InferenceSession, resolve_options

if TYPE_CHECKING:
    import onnx

DEFAULT_OPSET = 18
# InferenceSession's keywords that are not options.
_CALLBACKS = ("listeners", "on_compile")

# Plans that differ only in sizes or letters share a session, and so its code for all shapes.
sessions: weakref.WeakValueDictionary[tuple[bytes, str], InferenceSession] = (
    weakref.WeakValueDictionary()
)


class EinsumPlan:
    """An einsum on operands of given shapes. Call it with such operands; print it for its steps.

    Get one from `clusterjit.einsum_plan`. Many threads may share it.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._einsum = _native.plan_einsum(
            request.equation,
            [(operand.dtype.name, operand.shape, operand.order) for operand in request.operands],
            request.dtype.name,
            request.is_column_major,
            request.path,
        )
        self._options = dict(request.options)
        if request.runtime == "evaluator":
            self._options["auto_jit"] = "off"
        if not request.cache:
            self._options["cache_dir"] = ""
        options = resolve_options({k: v for k, v in self._options.items() if k not in _CALLBACKS})
        self._threads = int(options.get("threads"))
        self._is_view = request.may_be_view and self._einsum.is_view()
        self._computes = not self._is_view and not self._einsum.is_empty()
        if not self._is_view:
            # The timed search makes operands of its own.
            is_timed = request.strategy == "timed"
            copied = sum(o.bytes() for o in request.operands if is_timed or not o.is_dense)
            self._einsum.keep_those_that_fit(options, copied if self._computes else 0)
        self._seconds: tuple[float, ...] | None = None
        self._chosen = 0
        if request.strategy == "timed" and self._computes:
            title = f"Timing plans for {request.equation}"
            with progress.bar(title) as report:
                self._seconds = self._einsum.time(options, report)
            self._chosen = self._einsum.fastest(self._seconds)
        self._session: Any = None
        self._native_runner: _native.EinsumRunner | None = None

    @property
    def equation(self) -> str:
        return self._request.equation

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of the operands."""
        return tuple(operand.shape for operand in self._request.operands)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the result."""
        return self._einsum.shape()

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the result."""
        return self._request.dtype

    @functools.cached_property
    def _described(self) -> list[EinsumCandidate]:
        return [
            EinsumCandidate(
                tuple(EinsumStep(text, terms, shape, int(n)) for text, terms, shape, n in steps),
                path,
                int(flops),
                int(largest),
                cost,
                self._seconds[i] if self._seconds and self._seconds[i] < math.inf else None,
            )
            for i, (steps, path, flops, largest, cost) in enumerate(self._einsum.candidates())
        ]

    @property
    def candidates(self) -> list[EinsumCandidate]:
        """The plans that were compared: the cost model's choice, then the others by cost."""
        return list(self._described)

    @property
    def chosen(self) -> EinsumCandidate:
        return self._described[self._chosen]

    @property
    def steps(self) -> tuple[EinsumStep, ...]:
        return self.chosen.steps

    @property
    def path(self) -> list[tuple[int, ...]]:
        """The order of the products, which `optimize` takes."""
        return list(self.chosen.path)

    @property
    def flops(self) -> int:
        return self.chosen.flops

    @property
    def naive_flops(self) -> int:
        """Of one loop nest over all the indices."""
        return int(self._einsum.naive_flops())

    @property
    def largest_intermediate(self) -> int:
        """In elements. The result is not one."""
        return self.chosen.largest_intermediate

    def to_onnx(self, opset: int | None = None) -> onnx.ModelProto:
        """The plan as a model without Einsum nodes, from X0, X1... to Y."""
        package = optional.require("onnx", "to_onnx")
        model: onnx.ModelProto = package.ModelProto.FromString(self._export(opset))
        return model

    def __call__(self, *operands: ArrayLike, out: NDArray[Any] | None = None) -> Any:
        """Operands of other types than the planned ones get a plan of their own, on this path."""
        arrays = tuple(map(np.asarray, operands))
        planned = self._request.operands
        if len(arrays) != len(planned):
            raise InputError(f"the plan takes {len(planned)} operands, not {len(arrays)}")
        has_planned_types = out is None or getattr(out, "dtype", None) == self.dtype
        for i, (array, operand) in enumerate(zip(arrays, planned, strict=True)):
            if array.shape != operand.shape:
                raise InputError(f"operand {i} has shape {array.shape}, not {operand.shape}")
            has_planned_types = has_planned_types and array.dtype == operand.dtype
        if has_planned_types:
            return self._run(arrays, out)
        request = self._request
        return _native.einsum(
            self.equation,
            *arrays,
            out=out,
            order="F" if request.is_column_major else "K" if request.may_be_view else "C",
            optimize=self.path,
            runtime=request.runtime,
            cache=request.cache,
            **request.options,
        )

    def __repr__(self) -> str:
        return f"<EinsumPlan {self.equation!r} on {self._signature()}>"

    def __str__(self) -> str:
        from clusterjit._einsum import text

        result = f"{self.dtype.name}[{','.join(map(str, self.shape))}]"
        title = f"{self.equation}: {self._signature()} -> {result}"
        return text.describe(
            title, len(self.shapes), self.candidates, self.chosen, self.naive_flops
        )

    def _signature(self) -> str:
        return ", ".join(
            f"{operand.dtype.name}[{','.join(map(str, operand.shape))}]"
            for operand in self._request.operands
        )

    def _export(self, opset: int | None = None) -> bytes:
        opset = DEFAULT_OPSET if opset is None else operator.index(opset)
        if abs(opset) >= 2**31:
            raise OptionError(f"there is no opset {opset}")
        return self._einsum.export(self._chosen, opset)

    def _kept_bytes(self) -> float:
        return self._einsum.peak_bytes(self._chosen) if self._computes else 0

    def _runner(self) -> _native.EinsumRunner | None:
        """None if ONNX Runtime runs the plan."""
        request = self._request
        if self._native_runner is None and request.runtime != "onnxruntime":
            if self._computes:
                key = self._einsum.model(self._chosen), repr(self._options)
                self._session = sessions.get(key) if request.cache else None
                if self._session is None:
                    self._session = InferenceSession(key[0], **self._options)
                if request.cache:
                    sessions[key] = self._session
            types = [operand.dtype for operand in request.operands] + [request.dtype]
            runner = _native.EinsumRunner(self._einsum, self._session, types, self._is_view)
            # The native cache points at the first, even if two threads have each made one.
            self._native_runner = self._native_runner or runner
        return self._native_runner

    def _run(self, arrays: Sequence[NDArray[Any]], out: NDArray[Any] | None) -> Any:
        if runner := self._runner():
            return runner.run(tuple(arrays), out)
        if out is not None and out.shape != self.shape:
            raise InputError(f"out has shape {out.shape}, but must have {self.shape}")
        result = self._run_in_onnxruntime(arrays)
        if out is not None:
            np.copyto(out, result, casting="unsafe")
            return out
        if result.ndim == 0:
            return result[()]
        return np.asfortranarray(result) if self._request.is_column_major else result

    def _run_in_onnxruntime(self, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        if self._session is None:
            onnxruntime = optional.require("onnxruntime", "runtime='onnxruntime'")
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = self._threads
            options.log_severity_level = 3
            providers = ["CPUExecutionProvider"]
            self._session = onnxruntime.InferenceSession(self._export(), options, providers)
        feeds = {
            f"X{i}": np.asarray(array, operand.dtype, order="C")
            for i, (array, operand) in enumerate(zip(arrays, self._request.operands, strict=True))
        }
        result: NDArray[Any] = self._session.run(None, feeds)[0]
        return result
