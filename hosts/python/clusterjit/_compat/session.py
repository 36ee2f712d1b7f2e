"""The methods that a session has only because ONNX Runtime's does."""

from __future__ import annotations

import functools
import os
import pathlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from clusterjit import _native
from clusterjit._base import log
from clusterjit._compat import settings as ort_compat
from clusterjit._compat.settings import RunOptions
from clusterjit._compat.values import IOBinding, OrtValue, unwrap
from clusterjit.errors import InputError

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

    from clusterjit.proto import report_pb2


@functools.cache
def _async_runner() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_native.default_threads(), "clusterjit-run")


os.register_at_fork(after_in_child=_async_runner.cache_clear)


class OrtSession(_native.Session):
    """Libraries read and set ONNX Runtime's private attributes too, so it has the usual ones."""

    _model_path: str | None = None
    _model_bytes: bytes | None = None

    def __init__(self, settings: ort_compat.SessionOptions) -> None:
        super().__init__()
        self._settings = self._sess_options = settings
        self._providers = ort_compat.get_available_providers()
        self._provider_options: dict[str, dict[str, str]] = {name: {} for name in self._providers}
        self._is_profiling = settings.enable_profiling
        self._start_ns = time.time_ns()

    def close(self) -> None:
        """Cancels background compiles, flushes the listeners and frees the model."""
        self._model_bytes = None
        super().close()

    def get_session_options(self) -> ort_compat.SessionOptions:
        return self._settings

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def set_providers(
        self, providers: ort_compat.Providers | None = None, provider_options: object = None
    ) -> None:
        ort_compat.warn_of_other_providers(providers or ())

    def enable_fallback(self) -> None:
        """Does nothing: there is one provider."""

    def disable_fallback(self) -> None:
        """Does nothing: there is one provider."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Does nothing."""

    def get_tuning_results(self) -> list[object]:
        return []

    def set_tuning_results(self, results: object, *, error_on_invalid: bool = False) -> None:
        """Does nothing."""

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise InputError("the binding belongs to another session")
        iobinding._run(run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: unwrap(value) for name, value in input_dict_ort_values.items()}
        return [OrtValue(value) for value in self.run(output_names, feeds, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`.

        On success `error` is empty, and otherwise `outputs` is.
        """
        feeds = dict(input_feed)

        def run() -> None:
            try:
                outputs, error = self.run(output_names, feeds, run_options), ""
            except Exception as failure:
                outputs, error = [], str(failure) or repr(failure)
            try:
                callback(outputs, user_data, error)
            except Exception as failure:
                log.warn(f"the callback of run_async failed: {failure!r}", failure)

        _async_runner().submit(run)

    def get_profiling_start_time_ns(self) -> int:
        return self._start_ns if self._settings.enable_profiling else 0

    def end_profiling(self) -> str:
        """Writes the kernel calls so far as a Chrome trace, and returns the file's name.

        Without `enable_profiling`, or a second time, it returns "".
        """
        if not self._is_profiling:
            return ""
        import json

        from clusterjit._base import files
        from clusterjit.proto import report_pb2

        calls = report_pb2.SessionStatistics.FromString(self._statistics()).kernel_calls
        seconds, nanoseconds = divmod(self._start_ns, 10**9)
        started = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(seconds))
        name = f"{self._settings.profile_file_prefix}_{started}_{nanoseconds:09}_{os.getpid()}.json"
        with files.replacing(pathlib.Path(name)) as file:
            file.write(json.dumps([_trace_event(call) for call in calls]).encode())
        self._is_profiling = False
        return name


def _trace_event(call: report_pb2.SessionStatistics.KernelCall) -> dict[str, Any]:
    """In the form of ONNX Runtime's events for nodes, which its users' scripts pick out."""
    return {
        "cat": "Node",
        "name": f"{call.nodes[0].name if call.nodes else call.kernel}_kernel_time",
        "ph": "X",
        "pid": os.getpid(),
        "tid": call.thread_id,
        "ts": call.start_ns / 1e3,
        "dur": call.duration_ns / 1e3,
        "args": {
            "op_name": "+".join(dict.fromkeys(node.op for node in call.nodes)),
            "provider": ort_compat.CPU_PROVIDER,
            "nodes": [node.name for node in call.nodes],
        },
    }
