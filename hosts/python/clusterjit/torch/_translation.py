"""Turns a graph of ATen ops into an ONNX model, with PyTorch's exporter."""

import contextlib
import logging
import threading
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._python_dispatch import _disable_current_modes

from clusterjit.torch import _graphs
from clusterjit.torch._mended import TRANSLATIONS
from clusterjit.torch._tensors import to_array, to_tensor

# The exporter changes process-wide settings while it works.
_exporter_lock = threading.RLock()


@contextlib.contextmanager
def quiet_exporter() -> Iterator[None]:
    """Hides what the exporter says of its own workings, such as that torchvision is missing."""
    logger = logging.getLogger("torch.onnx._internal.exporter._registration")
    with _exporter_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            logger.setLevel(level)


def root_cause(error: BaseException) -> str:
    """The exporter wraps its errors in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


class Translation:
    """An ONNX model of `module`, for arguments like `arguments`. Its weights are inputs too."""

    def __init__(self, module: Any, arguments: Sequence[Any]) -> None:
        nodes = _graphs.placeholders(module)
        # AOTAutograd watches the first call through a dispatch mode, which would upset tracing.
        with (
            quiet_exporter(),
            _disable_current_modes(),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            adapter = _Adapter(module, arguments)
            self._names = {position: nodes[position].name for position in adapter.fed}
            program = torch.export.export(
                adapter.eval(),
                tuple(_stand_in(arguments[position]) for position in adapter.fed),
                dynamic_shapes=[tuple(_dynamic_axes(nodes[i]) for i in adapter.fed)]
                if adapter.fed
                else None,
            )
            exported = torch.onnx.export(
                program,
                input_names=list(self._names.values()),
                custom_translation_table=TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
        self.model: bytes = exported.model_proto.SerializeToString()
        self._guards = _Guards(program)
        self._restoring_orders = [
            None if order is None else np.argsort(order).tolist() for order in adapter.orders
        ]

    def covers(self, arguments: Sequence[Any]) -> bool:
        return self._guards.hold([arguments[position] for position in self._names])

    def inputs(
        self, arguments: Sequence[Any], positions: Collection[int]
    ) -> dict[str, NDArray[Any]]:
        """The model's inputs for the arguments at `positions`, which share their memory."""
        return {
            self._names[position]: _as_input(arguments[position])
            for position in positions
            if position in self._names
        }

    def results(self, outputs: Sequence[NDArray[Any]]) -> list[Any]:
        """The model's outputs as tensors, laid out as PyTorch would."""
        return [
            to_tensor(output if order is None else output.transpose(order))
            for output, order in zip(outputs, self._restoring_orders, strict=True)
        ]


class _Adapter(torch.nn.Module):  # type: ignore[misc]
    """Gives a graph the signature that its ONNX model should have.

    PyTorch passes each dynamic extent as an argument of its own. Here it is read from a tensor
    instead, which lets shape inference follow it.
    """

    def __init__(self, module: Any, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.module = module
        nodes = _graphs.placeholders(module)
        values = [_graphs.value_of(node) for node in nodes]
        axes = {
            str(extent): (position, axis)
            for position, value in enumerate(values)
            if isinstance(value, torch.Tensor) and nodes[position].users
            for axis, extent in enumerate(value.shape)
        }
        self.fed: list[int] = []
        self.extents: dict[int, tuple[int, int]] = {}
        self.fixed: list[Any] = [None] * len(nodes)
        for position, (node, value) in enumerate(zip(nodes, values, strict=True)):
            if not node.users:
                continue
            if isinstance(value, torch.SymInt) and str(value) in axes:
                self.extents[position] = axes[str(value)]
            elif isinstance(value, torch.Tensor | torch.SymInt):
                self.fed.append(position)
            elif isinstance(value, torch.SymFloat | torch.SymBool):
                raise NotImplementedError(f"argument {node.name} is a number that may change")
            else:
                self.fixed[position] = arguments[position]
        self.orders = [_memory_order(_graphs.value_of(node)) for node in _graphs.results(module)]

    def forward(self, *fed: Any) -> list[Any]:
        arguments = list(self.fixed)
        for position, value in zip(self.fed, fed, strict=True):
            arguments[position] = value
        for position, (tensor, axis) in self.extents.items():
            arguments[position] = arguments[tensor].shape[axis]
        # The exporter may compute an op in a wider type, and does not narrow one that is an output.
        return [
            result.clone() if order is None else result.permute(order)
            for result, order in zip(self.module(*arguments), self.orders, strict=True)
        ]


class _Guards:
    """What the exporter assumed about extents. It can be more than `torch.compile` checks."""

    def __init__(self, program: Any) -> None:
        names = program.graph_signature.user_inputs
        nodes = _graphs.placeholders(program.graph_module)
        by_name = {node.name: _graphs.value_of(node) for node in nodes}
        values = [by_name.get(name, name) for name in names]
        symbols = [n for n in _extents(values) if isinstance(n, torch.SymInt)]
        self._extents = _extents(values)
        self._shapes: Any = None
        if symbols:
            self._shapes = symbols[0].node.shape_env
            self._code = self._shapes.produce_guards_expression(values, ignore_static=False)

    def hold(self, fed: Sequence[Any]) -> bool:
        if self._shapes is None:
            return _extents(fed) == self._extents
        return not self._code or bool(self._shapes.evaluate_guards_expression(self._code, fed))


def _extents(values: Sequence[Any]) -> list[Any]:
    """Those of the tensors, and the integers themselves."""
    return [extent for value in values for extent in getattr(value, "shape", [value])]


def _stand_in(argument: Any) -> Any:
    if not isinstance(argument, torch.Tensor):
        return argument
    return torch.empty_strided(argument.shape, argument.stride(), dtype=argument.dtype)


def _dynamic_axes(node: Any) -> Any:
    value = _graphs.value_of(node)
    if not isinstance(value, torch.Tensor):
        return torch.export.Dim.AUTO
    return {axis: torch.export.Dim.AUTO for axis, n in enumerate(value.shape) if free_symbols(n)}


def _memory_order(tensor: Any) -> list[int] | None:
    """The axes from the outermost in memory to the innermost, or None if they are in order."""
    strides = [getattr(getattr(stride, "node", None), "hint", stride) for stride in tensor.stride()]
    if None in strides:  # They depend on data.
        return None
    order = sorted(range(tensor.dim()), key=lambda axis: -strides[axis])
    return None if order == sorted(order) else order


def _as_input(argument: Any) -> NDArray[Any]:
    if isinstance(argument, torch.Tensor):
        return to_array(argument.contiguous())
    return np.array(argument, np.int64)
