"""What serves the calls on a session or binding of the installed ONNX Runtime."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from clusterjit import _native, ort
from clusterjit._base import log
from clusterjit._base.arguments import resolve_options
from clusterjit._compat import values
from clusterjit._launch import recording
from clusterjit._launch.conversions import (
    from_ort_value,
    from_ort_values,
    onnxruntime,
    to_ort_value,
)
from clusterjit._launch.meter import Meter, Request, open_account
from clusterjit._launch.session import SwitchedSession
from clusterjit._launch.settings import Settings
from clusterjit.errors import InputError, ModelError
from clusterjit.listeners import Relay

# The private attributes that ONNX Runtime's own getters, and some libraries, read.
_ATTRIBUTES = (
    "_model_path",
    "_model_bytes",
    "_providers",
    "_provider_options",
    "_inputs_meta",
    "_outputs_meta",
    "_model_meta",
)


class Binding(values.IOBinding):
    """Takes and gives ONNX Runtime's OrtValues."""

    def bind_cpu_input(self, name: str, arr_on_cpu: Any = None, *, array: Any = None) -> None:
        super().bind_cpu_input(name, from_ort_value(name, arr_on_cpu))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        super().bind_ortvalue_output(name, values.OrtValue(from_ort_value(name, ortvalue)))

    def get_outputs(self) -> list[Any]:
        return [to_ort_value(value) for value in super().get_outputs()]

    get_outputs_as_ortvaluevector = get_outputs


def _open_plain(model: str | bytes, options: Any, keywords: Mapping[str, Any]) -> Any:
    return onnxruntime().InferenceSession(model, options, ["CPUExecutionProvider"], **keywords)


def _open_reference(model: str | bytes, options: Any, settings: Settings) -> Any:
    """As the application had it, but on as many threads as we have, which sleep between runs."""
    options = recording.copy_of(options)
    options.enable_profiling = False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if threads := int(resolve_options(settings.options).get("threads")):
        options.intra_op_num_threads = threads
    return _open_plain(model, options, {})


class Delegate:
    """Serves one session: on clusterjit or, from when that refuses, in ONNX Runtime.

    It keeps no reference to the session, so that dropping that frees the model at once.
    """

    def __init__(
        self, model: str | bytes, options: Any, keywords: dict[str, Any], settings: Settings
    ) -> None:
        self.model = model
        self.given_options = options
        self.keywords = keywords
        self.ours: SwitchedSession | None = None
        self.theirs: Any = None
        self.settings = settings
        self._options = recording.copy_of(options)
        self._meter: Meter | None = None
        self._lock = threading.RLock()
        # The application may change its folder before a second session is opened.
        self._source = os.path.abspath(model) if isinstance(model, str) else model
        self._open_reference = (
            functools.partial(_open_reference, self._source, self._options, settings)
            if settings.compare
            else None
        )

    def open(self, session: Any) -> None:
        if self._options.optimized_model_filepath:  # That file is for ONNX Runtime to read.
            _open_plain(self.model, self._options, self.keywords)
            self._options.optimized_model_filepath = ""
        try:
            options = recording.our_session_options(self._options)
            self.ours = SwitchedSession(self.model, options, None, self._open_reference)
        except (ModelError, InputError) as error:
            reason = str(error)
        else:
            vars(session).update({name: getattr(self.ours, name) for name in _ATTRIBUTES})
            session._sess_options = self.given_options
            return
        self.hand_over(session, reason)

    def hand_over(self, session: Any, reason: str) -> None:
        """Makes `session` ONNX Runtime's, with the provider if it can. A bad model raises."""
        with self._lock:
            if self.theirs is not None:
                return
            theirs, engine = self._open_theirs()
            name = theirs.get_modelmeta().graph_name
            account = open_account(self.settings, self.model, name, engine, reason)
            self._meter = Meter(account, self._open_reference if engine == "provider" else None)
            vars(session).update(vars(theirs))
            self.theirs = theirs
            self._remark(account.model.name, engine, reason)

    def _open_theirs(self) -> tuple[Any, str]:
        settings = self.settings
        listeners = [*settings.listeners, *([self._listener()] if settings.ledgers else [])]
        options: dict[str, Any] = settings.options
        try:
            given = recording.copy_of(self._options)
            theirs = ort.InferenceSession(self._source, given, listeners=listeners, **options)
        except Exception as error:  # ONNX Runtime's have no common base.
            problem = str(error)
        else:
            return theirs, "provider"
        theirs = _open_plain(self._source, self._options, self.keywords)
        log.warn(f"clusterjit's provider cannot be used: {problem}")
        return theirs, "onnxruntime"

    def _listener(self) -> Callable[[Any], None]:
        """The runtime keeps it for as long as the session lives, so it must not keep that."""
        reference = weakref.ref(self)

        def listener(event: Any) -> None:
            if (delegate := reference()) and delegate._meter:
                delegate._meter(event)

        return listener

    def _remark(self, name: str, engine: str, reason: str) -> None:
        from clusterjit.proto.xla_activity_pb2 import XlaOptimizationRemark

        where = ", with clusterjit's provider" if engine == "provider" else ""
        message = f"'{name}' runs in ONNX Runtime{where}: {reason}"
        log.warn(message)
        short_name = os.path.basename(name) if isinstance(self.model, str) else name
        options = resolve_options({"model_name": short_name} | self.settings.options)
        relays: list[Any] = [Relay(listener) for listener in self.settings.listeners]
        kind = XlaOptimizationRemark.UNIMPLEMENTED_OPERATION
        _native.send_remark(options, relays, kind, message, "", "", "")

    def call_theirs(self, name: str, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls a method of a session that was handed over, and measures it if it is a run."""
        meter = self._meter
        if meter is None or not self.settings.ledgers or not name.startswith("run"):
            return method(*args, **kwargs)
        results = meter.timed(method, *args, **kwargs)
        if name == "run" and meter.wants_sample():
            meter.sample(_request(*args, **kwargs), results, method)
        return results


def _request(output_names: Any, input_feed: Any, run_options: Any = None) -> Request:
    return Request(output_names, input_feed)


def _run(ours: SwitchedSession, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
    if run_options is not None:
        run_options = recording.our_run_options(run_options)
    return ours.run(output_names, from_ort_values(input_feed), run_options)


def _run_async(
    ours: SwitchedSession,
    output_names: Sequence[str] | None,
    input_feed: Any,
    callback: Callable[[list[Any], Any, str], object],
    user_data: Any,
    run_options: Any = None,
) -> None:
    feeds, run_options = from_ort_values(input_feed), recording.our_run_options(run_options)
    ours.run_async(output_names, feeds, callback, user_data, run_options)


def _run_with_ort_values(
    ours: SwitchedSession, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
) -> list[Any]:
    results = _run(ours, output_names, input_dict_ort_values, run_options)
    return [to_ort_value(values.OrtValue(result)) for result in results]


def _create_ortvalue(ours: SwitchedSession, *arguments: Any, **keywords: Any) -> Any:
    return onnxruntime().OrtValue.ortvalue_from_shape_and_type(*arguments, **keywords)


# The methods that our session has with other types. Each takes it in place of `self`.
ADAPTED: dict[str, Callable[..., Any]] = {
    "run": _run,
    "run_async": _run_async,
    "run_with_ort_values": _run_with_ort_values,
    "create_ortvalue_from_shape_and_type": _create_ortvalue,
}
