"""Runs the graphs that `torch.compile` captures, in sessions or else eagerly."""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from clusterjit import _native
from clusterjit._base import log
from clusterjit.errors import InputError, ModelError
from clusterjit.listeners import Relay
from clusterjit.proto.xla_activity_pb2 import XlaOptimizationRemark
from clusterjit.session import InferenceSession, resolve_options
from clusterjit.torch import _graphs
from clusterjit.torch._decompositions import DECOMPOSITIONS
from clusterjit.torch._graphs import Obstacle
from clusterjit.torch._translation import Translation, root_cause
from clusterjit.torch._weights import WeightStamp

_MAX_TRANSLATIONS = 8
_MAX_REMEMBERED_SHAPES = 4096
# Weights that change more often than this are not worth packing.
_FREE_WEIGHT_CHANGES = 3
_MIN_CALLS_PER_WEIGHT_CHANGE = 20

_graph_numbers = itertools.count()


class _Settings:
    """The options of one captured graph, and the way to its listeners."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        self.listeners = list(self.options.pop("listeners", ()))
        self._name = f"torch_graph_{next(_graph_numbers)}"
        self.options["model_name"] = resolve_options(self.options).get("model_name") or self._name
        self._resolved = resolve_options(self.options)
        if self._resolved.get("threads") == "0":
            self.options["threads"] = torch.get_num_threads()
        if "precision" not in options and self._resolved.get("precision") == "declared":
            self.options["precision"] = "per_node"  # As PyTorch rounds 16-bit floats.
        self._relays: list[_native.Relay] = [Relay(listener) for listener in self.listeners]
        self._remarked: set[str] = set()

    def remark(self, warning: int, message: str, node: str = "", op: str = "") -> None:
        if message in self._remarked:
            return
        self._remarked.add(message)
        log.warn(f"{self._name}: {f'node {node!r} ({op}): ' if node else ''}{message}")
        _native.send_remark(self._resolved, self._relays, warning, message, self._name, node, op)

    def fall_back(self, obstacle: Obstacle) -> None:
        message = f"{obstacle.reason}, so PyTorch runs the graph eagerly"
        self.remark(
            XlaOptimizationRemark.UNIMPLEMENTED_OPERATION, message, obstacle.node, obstacle.op
        )


def compile_graph(
    graph: Any, example_inputs: Sequence[Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    settings = _Settings(options)
    if torch.is_grad_enabled() and _returns_gradients(graph):
        settings.fall_back(Obstacle("it records gradients, as it would not under torch.no_grad()"))
        eager: Callable[..., Any] = graph.forward
        return eager

    # AOTAutograd takes over mutated inputs, autocast and tensor subclasses, and leaves a pure graph.
    def compile_pure(module: Any, _: Sequence[Any]) -> Callable[..., Any]:
        head, tail = _graphs.split(module)
        if obstacle := _graphs.find_obstacle(head):
            settings.fall_back(obstacle)
        if obstacle or not _graphs.results(head):
            return _boxed(module)
        compiled = _CompiledGraph(head, _weight_positions(head), settings)
        return _boxed(lambda *inputs: tail.forward(inputs, compiled(inputs)))

    compiler = aot_autograd(
        fw_compiler=compile_pure,
        bw_compiler=lambda module, _: _boxed(module),
        decompositions=DECOMPOSITIONS,
    )
    wrapped: Callable[..., Any] = compiler(graph, example_inputs)
    return wrapped


def _boxed(function: Callable[..., Any]) -> Callable[..., Any]:
    """AOTAutograd passes its arguments as one list."""

    def call(arguments: list[Any]) -> Any:
        return function(*arguments)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def _returns_gradients(graph: Any) -> bool:
    values = (node.meta.get("example_value") for node in graph.graph.output_node().all_input_nodes)
    return any(getattr(value, "requires_grad", False) for value in values)


def _weight_positions(module: Any) -> list[int]:
    """The arguments that are a module's parameters and buffers, and that the graph only reads."""
    metadata = TracingContext.get().fw_metadata
    positions = set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
    return [
        position
        for position, node in enumerate(_graphs.placeholders(module))
        if position in positions and node.users and not _graphs.is_dynamic(node)
    ]


class _CompiledGraph:
    """Translates a graph at its first call, when `torch.compile` is no longer tracing."""

    def __init__(self, module: Any, weights: list[int], settings: _Settings) -> None:
        self._module = module
        self._weights = weights
        self._settings = settings
        nodes = _graphs.placeholders(module)
        self._dynamic = [i for i, node in enumerate(nodes) if _graphs.is_dynamic(node)]
        self._models: list[_Model] = []
        self._by_shapes: dict[tuple[Any, ...], _Model | None] = {}
        self._failed = False
        self._lock = threading.Lock()

    def __call__(self, arguments: Sequence[Any]) -> Any:
        shapes = tuple(getattr(arguments[i], "shape", arguments[i]) for i in self._dynamic)
        try:
            model = self._by_shapes[shapes]
        except KeyError:
            model = self._choose(shapes, arguments)
        if model is None:
            return self._module(*arguments)
        try:
            return model.run(arguments)
        except (InputError, ModelError) as error:
            obstacle = Obstacle(str(error))
            is_permanent = isinstance(error, ModelError)
        results = self._module(*arguments)  # It raises PyTorch's own error for a bad input.
        self._settings.fall_back(obstacle)
        self._failed |= is_permanent
        self._by_shapes[shapes] = None
        return results

    def _choose(self, shapes: tuple[Any, ...], arguments: Sequence[Any]) -> "_Model | None":
        with self._lock:
            if len(self._by_shapes) >= _MAX_REMEMBERED_SHAPES:
                self._by_shapes.clear()
            model = None if self._failed else self._find_or_translate(arguments)
            self._by_shapes[shapes] = model
            return model

    def _find_or_translate(self, arguments: Sequence[Any]) -> "_Model | None":
        for model in self._models:
            if model.translation.covers(arguments):
                return model
        if len(self._models) == _MAX_TRANSLATIONS:
            self._settings.fall_back(Obstacle("the ONNX exporter needs a new model for each shape"))
            return None
        try:
            translation = Translation(self._module, arguments)
        except Exception as error:  # The exporter's errors have no common class.
            self._settings.fall_back(Obstacle(f"the ONNX exporter failed ({root_cause(error)})"))
            self._failed = True
            return None
        self._models.append(_Model(translation, self._weights, len(arguments), self._settings))
        return self._models[-1]


class _Session(InferenceSession):
    """Takes some of its model's inputs as weights, whose memory it shares."""

    def __init__(self, model: bytes, constants: dict[str, Any], settings: _Settings) -> None:
        self._constants = constants
        super().__init__(model, listeners=settings.listeners, **settings.options)

    def _open(self, *arguments: Any) -> None:
        super()._open(*arguments, constants=self._constants)  # type: ignore[misc]


class _Bound(NamedTuple):
    session: InferenceSession
    stamp: WeightStamp


class _Model:
    """A session for each set of weights, since modules of one class share a graph."""

    def __init__(
        self, translation: Translation, weights: list[int], count: int, settings: _Settings
    ) -> None:
        self.translation = translation
        self._weights = weights
        self._others = sorted(set(range(count)) - set(weights))
        self._settings = settings
        self._bound: dict[tuple[int, ...], _Bound] = {}
        self._unbound: InferenceSession | None = None
        self._calls = 0
        self._opened = 0
        self._lock = threading.Lock()

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        with self._lock:
            session = self._session_for(arguments)
        fed = range(len(arguments)) if session is self._unbound else self._others
        return self.translation.results(session.run(None, self.translation.inputs(arguments, fed)))

    def _session_for(self, arguments: Sequence[Any]) -> InferenceSession:
        self._calls += 1
        weights = [arguments[position] for position in self._weights]
        key = tuple(map(id, weights))
        bound = self._bound.get(key)
        if bound and bound.stamp.matches(weights):
            return bound.session
        self._bound.pop(key, None)

        changes = self._opened - len(self._bound)
        if changes > _FREE_WEIGHT_CHANGES + self._calls // _MIN_CALLS_PER_WEIGHT_CHANGE:
            message = "its weights keep changing, so they are no longer packed ahead of a call"
            self._settings.remark(XlaOptimizationRemark.SLOW_OPERATION, message)
            self._unbound = self._unbound or _Session(self.translation.model, {}, self._settings)
            return self._unbound
        self._opened += 1
        constants = self.translation.inputs(arguments, self._weights)
        session = _Session(self.translation.model, constants, self._settings)
        self._bound[key] = _Bound(session, WeightStamp(weights, lambda: self._bound.pop(key, None)))
        return session
