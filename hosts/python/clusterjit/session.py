"""A model that is ready to run."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from clusterjit import _native
from clusterjit._base.arguments import ModelSource as ModelSource
from clusterjit._base.arguments import as_text, checked_extents, model_content
from clusterjit._base.arguments import resolve_options as resolve_options
from clusterjit._base.rewriting import rewrite
from clusterjit._compat import settings as ort_compat
from clusterjit._compat.session import OrtSession
from clusterjit._compat.weights import with_weights
from clusterjit.errors import Error, OptionError
from clusterjit.listeners import Listener, ListenerHandle, Relay
from clusterjit.metadata import ModelMetadata, Node, NodeArg, node_arg
from clusterjit.ops import Op, describe_ops

if TYPE_CHECKING:
    from clusterjit.proto import report_pb2

_PICKLE_FORMAT = 1
_IGNORED_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")


class CompileProgress(NamedTuple):
    """Code generation for a cluster starts or ends."""

    cluster: str
    nodes: int
    finished: bool
    in_background: bool


class Recipe(NamedTuple):
    """What a session is opened from. The rest of its options come from where it is opened."""

    model: str | _native.Source
    options: dict[str, str]
    settings: ort_compat.SessionOptions
    extra_outputs: list[str]
    ops: tuple[Op, ...] = ()
    file_name: str = ""  # For events, since `model` may no longer be the file.

    @classmethod
    def of(cls, model: ModelSource | InferenceSession, options: Mapping[str, object]) -> Self:
        """One that needs no files, and so serves another machine."""
        given = as_text(options)
        resolve_options(given)  # A bad one is reported here, and not there.
        if isinstance(model, InferenceSession):
            given = model._given_options | given
            rest = (model._settings, model._extra_outputs, model._ops, model._file_name)
            return cls(model._source(), given, *rest)
        content = model_content(model)
        source = _native.read_source(content) if isinstance(content, str) else (content, {})
        return cls(source, given, ort_compat.SessionOptions(), [], (), _file_name(content))


class InferenceSession(OrtSession):
    """Runs an ONNX model, compiling its clusters as they are needed. Many threads may share one.

    Args:
        path_or_bytes: a path, a serialized model or a ModelProto.
        sess_options, providers, provider_options: as in ONNX Runtime.
        listeners: called with each of this session's events.
        on_compile: called on the compiling thread as code generation starts and ends.
        extra_outputs: names of intermediate values to append to the outputs.
        ops: definitions of your own ops.
        options: any of clusterjit's options, such as `threads=2` or `exclude_ops=["Conv"]`.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: ort_compat.SessionOptions | None = None,
        providers: ort_compat.Providers | None = None,
        provider_options: object = None,
        *,
        listeners: Iterable[Listener] = (),
        on_compile: Callable[[CompileProgress], object] | None = None,
        extra_outputs: Iterable[str] = (),
        ops: Iterable[Op] = (),
        **options: object,
    ) -> None:
        settings = ort_compat.SessionOptions._copy_of(sess_options)
        ort_compat.warn_of_other_providers(providers or settings._providers)
        for keyword in _IGNORED_KEYWORDS:
            options.pop(keyword, None)
        content = model_content(path_or_bytes)
        if settings.optimized_model_filepath:
            _save_optimized(content, settings)
        model = with_weights(content, settings)
        settings._initializers, settings._external_data = {}, {}
        given = as_text(settings._as_options() | options)
        recipe = Recipe(
            model, given, settings, list(extra_outputs), tuple(ops), _file_name(content)
        )
        self._start(recipe, listeners, on_compile)
        self._model_path = content if isinstance(content, str) else None
        self._model_bytes = None if isinstance(content, str) else content

    def _start(
        self,
        recipe: Recipe,
        listeners: Iterable[Listener] = (),
        on_compile: Callable[[CompileProgress], object] | None = None,
    ) -> None:
        subclass_attributes = set(vars(self))
        OrtSession.__init__(self, recipe.settings)
        self._given_options = recipe.options
        self._extra_outputs = recipe.extra_outputs
        self._ops = recipe.ops
        self._file_name = recipe.file_name
        self._options = resolve_options(recipe.options)
        self._relays = [Relay(listener) for listener in listeners]
        self._model_bytes = None if isinstance(recipe.model, str) else recipe.model[0]
        self._not_pickled = {"_not_pickled", *vars(self)} - subclass_attributes

        def report_progress(cluster: str, nodes: int, finished: int, background: int) -> None:
            if on_compile:
                on_compile(CompileProgress(cluster, nodes, bool(finished), bool(background)))

        self._define_ops(describe_ops(recipe.ops))
        named = resolve_options(recipe.options)
        named.set("model_name", named.get("model_name") or recipe.file_name)
        self._open(
            recipe.model,
            named,
            self._relays,
            report_progress if on_compile else None,
            recipe.extra_outputs,
        )

    @classmethod
    def _from_recipe(cls, recipe: Recipe, listeners: Iterable[Listener] = ()) -> Self:
        session = cls.__new__(cls)
        session._start(recipe, listeners)
        return session

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the whole model and the options that were given, but no listeners.

        ONNX Runtime's sessions cannot be pickled, so a subclass that was written for them has both
        `__getstate__` and `__setstate__`, and opens the model again by itself.
        """
        if type(self).__getstate__ is not object.__getstate__ and hasattr(self, "__setstate__"):
            return _unopened, (type(self),), self.__getstate__()
        state = {name: value for name, value in vars(self).items() if name not in self._not_pickled}
        return _unpickle, (type(self), _PICKLE_FORMAT, *Recipe.of(self, {})), state

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default."""
        return [node_arg(value, self._settings._dims) for value in self._inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(value, self._settings._dims) for value in self._outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [node_arg(value, self._settings._dims) for value in self._overridable_initializers()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._metadata())

    # ONNX Runtime's names, which libraries use.
    _inputs_meta = functools.cached_property(get_inputs)
    _outputs_meta = functools.cached_property(get_outputs)
    _model_meta = functools.cached_property(get_modelmeta)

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
        *,
        runnable: bool = False,
    ) -> dict[str, Any]:
        """`input_feed`, with seeded random values for the inputs that it lacks.

        A named dimension takes its extent from `dims`, else from a given input, else it is 1.
        Those without a name are "?0", "?1"... With `runnable` the model is run, and if it rejects
        extents of 1, those that its guards suggest take their place.
        """
        given = dict(input_feed or {})
        extents = self._dims(given, dims)
        return given | self._random_inputs(given, extents, seed % 2**64, bool(runnable))

    def warmup(
        self, input_feed: Mapping[str, Any] | None = None, dims: Mapping[str, int] | None = None
    ) -> None:
        """Runs on random inputs, and returns when the code is loaded and the weights are packed.

        If `input_feed` and `dims` fix every extent, that is the code for those shapes. Otherwise it
        is the code for all shapes, after which no run waits for the compiler.
        """
        self._warmup(input_feed or {}, self._dims(input_feed or {}, dims))

    def _dims(self, given: Mapping[str, Any], dims: Mapping[str, int] | None) -> dict[str, int]:
        """`dims`, and the overrides of SessionOptions for what the given inputs leave open."""
        overrides = self._settings._dims
        shapes = {name: set(shape or ()) for name, *_, shape in self._inputs()} if overrides else {}
        named = set().union(*shapes.values()).difference(*(shapes.get(name, ()) for name in given))
        return checked_extents(
            {n: extent for n, extent in overrides.items() if n in named} | dict(dims or {})
        )

    def add_listener(self, listener: Listener) -> ListenerHandle:
        """Calls `listener` with this session's events from now on."""
        relay = Relay(listener)
        self._relays[:] = [*(kept for kept in self._relays if kept.listener is not None), relay]
        return ListenerHandle(self._add_listener(relay), relay)

    def _repr_svg_(self) -> str | None:
        """A notebook displays a session as its picture."""
        from clusterjit._drawing.picture import draw

        return draw(self)._repr_svg_()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _file_name(model: str | bytes) -> str:
    return os.path.basename(model.partition("\0")[0]) if isinstance(model, str) else ""


def _save_optimized(model: str | bytes, settings: ort_compat.SessionOptions) -> None:
    from_folder = isinstance(model, bytes) and ort_compat.DATA_FOLDER_ENTRY in settings._entries
    if settings._initializers or settings._external_data or from_folder:
        raise OptionError("optimized_model_filepath cannot be used with weights in SessionOptions")
    rewrite(model, settings.optimized_model_filepath)


def _unopened(cls: type[InferenceSession]) -> InferenceSession:
    return cls.__new__(cls)


def _unpickle(cls: type[InferenceSession], version: int, *fields: Any) -> InferenceSession:
    if version != _PICKLE_FORMAT:
        raise Error(f"this session was pickled by a newer clusterjit, in format {version}")
    recipe = Recipe(*fields)
    settings = ort_compat.SessionOptions._copy_of(recipe.settings)  # Adds newer releases' fields.
    return cls._from_recipe(recipe._replace(settings=settings))
