"""A model that is ready to run."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from clusterjit import _native, ort_compat
from clusterjit.errors import InputError, ModelError
from clusterjit.listeners import Listener, ListenerHandle, Relay
from clusterjit.metadata import ModelMetadata, Node, NodeArg, node_arg

if TYPE_CHECKING:
    import onnx

    from clusterjit.proto import report_pb2

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto"


class CompileProgress(NamedTuple):
    """Code generation for a cluster starts or ends."""

    cluster: str
    nodes: int
    finished: bool
    in_background: bool


class InferenceSession(_native.Session):
    """Runs an ONNX model, compiling its clusters as they are needed. Many threads may share one.

    Args:
        path_or_bytes: a path, a serialized model or a ModelProto.
        sess_options, providers, provider_options: as in ONNX Runtime.
        listeners: called with each of this session's events.
        on_compile: called on the compiling thread as code generation starts and ends.
        extra_outputs: names of intermediate values to append to the outputs.
        options: any of clusterjit's options, such as `threads=2` or `exclude_ops=["Conv"]`.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: ort_compat.SessionOptions | None = None,
        providers: Sequence[str | tuple[str, object]] | None = None,
        provider_options: object = None,
        *,
        listeners: Iterable[Listener] = (),
        on_compile: Callable[[CompileProgress], object] | None = None,
        extra_outputs: Iterable[str] = (),
        **options: object,
    ) -> None:
        super().__init__()
        ort_compat.warn_of_other_providers(providers or ())
        self._session_options = sess_options or ort_compat.SessionOptions()
        if self._session_options.intra_op_num_threads:
            options.setdefault("threads", self._session_options.intra_op_num_threads)
        self._options = resolve_options(options)

        def report_progress(cluster: str, nodes: int, finished: int, background: int) -> None:
            if on_compile:
                on_compile(CompileProgress(cluster, nodes, bool(finished), bool(background)))

        model = _path_or_bytes(path_or_bytes)
        self._open(
            model if isinstance(model, str) else (model, {}),
            self._options,
            [Relay(listener) for listener in listeners],
            report_progress if on_compile else None,
            list(extra_outputs),
        )

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default."""
        return [node_arg(value) for value in self._inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(value) for value in self._outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [node_arg(value) for value in self._overridable_initializers()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._metadata())

    def get_providers(self) -> list[str]:
        return ort_compat.get_available_providers()

    def get_session_options(self) -> ort_compat.SessionOptions:
        return self._session_options

    def options(self) -> dict[str, str]:
        """The value of every option, as text."""
        return {name: self._options.get(name) for name, *_ in _native.describe_options()}

    def nodes(self) -> list[Node]:
        """The main graph's nodes before simplification, producers first."""
        return [Node(*node) for node in self._nodes()]

    def clustering(self) -> report_pb2.ClusteringReport:
        """The clusters, the nodes left out and merges refused with their reasons, and the passes."""
        from clusterjit.proto import report_pb2

        return report_pb2.ClusteringReport.FromString(self._report())

    def stats(self) -> report_pb2.SessionStatistics:
        """Each cluster's runs, compiles and time so far."""
        from clusterjit.proto import report_pb2

        return report_pb2.SessionStatistics.FromString(self._statistics())

    def complete_inputs(
        self,
        input_feed: Mapping[str, Any] | None = None,
        dims: Mapping[str, int] | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        """`input_feed`, with seeded random values for the inputs that it lacks.

        A named dimension takes its extent from `dims`, else from a given input, else it is 1.
        """
        given = dict(input_feed or {})
        return given | self._random_inputs(given, _extents(dims), seed % 2**64)

    def warmup(
        self, input_feed: Mapping[str, Any] | None = None, dims: Mapping[str, int] | None = None
    ) -> None:
        """Runs once on `complete_inputs`, and waits until the code for those shapes is ready."""
        self._warmup(input_feed or {}, _extents(dims))

    def add_listener(self, listener: Listener) -> ListenerHandle:
        """Calls `listener` with this session's events from now on."""
        relay = Relay(listener)
        return ListenerHandle(self._add_listener(relay), relay)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def resolve_options(options: Mapping[str, object]) -> _native.Options:
    """The defaults, changed by CLUSTERJIT_FLAGS and then by `options`."""
    resolved = _native.Options.from_environment()
    for name, value in options.items():
        resolved.set(name, _option_text(value))
    return resolved


def _option_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)


def _extents(dims: Mapping[str, int] | None) -> dict[str, int]:
    extents = {name: operator.index(extent) for name, extent in (dims or {}).items()}
    for name, extent in extents.items():
        if not 0 <= extent < 2**63:
            raise InputError(f"dimension '{name}' cannot be {extent}")
    return extents


def _path_or_bytes(model: ModelSource) -> str | bytes:
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(model).__name__}")
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString()
    except (ValueError, EncodeError) as error:
        raise ModelError(f"save a model this large with external data: {error}") from None
