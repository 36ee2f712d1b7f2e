"""clusterjit inside ONNX Runtime, as an execution provider.

session = clusterjit.ort.InferenceSession("model.onnx", listeners=[print])

clusterjit compiles the clusters that it is likely to speed up, and ONNX Runtime runs the rest.
"""

from __future__ import annotations

import os
import pathlib
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from clusterjit._base.arguments import option_text, resolve_options
from clusterjit._base.optional import require
from clusterjit.errors import Error
from clusterjit.listeners import Event, Listener, Relay, add_listener

__all__ = ["PROVIDER", "InferenceSession", "add_provider", "library_path"]

PROVIDER = "ClusterjitExecutionProvider"

_OLDEST_VERSION = (1, 24)
_PROVIDERS_OWN_OPTIONS = ("claim_all", "session_tag")
_registration_lock = threading.Lock()


def library_path() -> str:
    """The provider's shared library, which a host in any language can register."""
    return str(pathlib.Path(__file__).with_name("libclusterjit_ort.so"))


def add_provider(session_options: Any, **options: object) -> None:
    """Adds the provider to an `onnxruntime.SessionOptions`, after those that it already has.

    Args:
        options: any of clusterjit's options, `claim_all` and `session_tag`.
    """
    # ONNX Runtime would answer a bad option by printing it and going on without the provider.
    resolved = resolve_options(
        {k: v for k, v in options.items() if k not in _PROVIDERS_OWN_OPTIONS}
    )
    if resolved.get("threads") == "0":
        options["threads"] = max(session_options.intra_op_num_threads, 0)
    texts = {name: option_text(value) for name, value in options.items()}
    session_options.add_provider_for_devices([_device()], texts)


def InferenceSession(
    path_or_bytes: Any,
    sess_options: Any = None,
    *,
    listeners: Iterable[Listener] = (),
    **options: object,
) -> Any:
    """An `onnxruntime.InferenceSession` that has the provider.

    Args:
        path_or_bytes: a path, a serialized model or a ModelProto.
        sess_options: an `onnxruntime.SessionOptions`, to which the provider is added.
        listeners: called with each of this session's events.
        options: as for `add_provider`.
    """
    onnxruntime = _onnxruntime()
    sess_options = sess_options or onnxruntime.SessionOptions()
    if hasattr(path_or_bytes, "SerializeToString"):
        path_or_bytes = path_or_bytes.SerializeToString()
    relays = [Relay(listener) for listener in listeners]
    if relays:
        options.setdefault("session_tag", os.urandom(8).hex())
    add_provider(sess_options, **options)
    if not relays:
        return onnxruntime.InferenceSession(path_or_bytes, sess_options, enable_fallback=False)

    handle = add_listener(_SessionFilter(option_text(options["session_tag"]), relays))
    try:
        session = onnxruntime.InferenceSession(path_or_bytes, sess_options, enable_fallback=False)
    except BaseException:
        handle.remove()
        raise
    weakref.finalize(session, handle.remove)
    return session


class _SessionFilter:
    """Passes on the events of the session whose clustering event has `tag`."""

    def __init__(self, tag: str, relays: list[Relay]) -> None:
        self._tag = tag
        self._relays = relays
        self._session_id: int | None = None

    def __call__(self, event: Event) -> None:
        if (
            self._session_id is None
            and getattr(event, "options", {}).get("session_tag") == self._tag
        ):
            self._session_id = event.context.session_id
        if event.context.session_id == self._session_id:
            for relay in self._relays:
                relay(type(event).__name__, event.SerializeToString())

    def compile_started(self, event: Event) -> None:
        self(event)

    def flush(self) -> None:
        for relay in self._relays:
            relay()


def _onnxruntime() -> Any:
    onnxruntime = require("onnxruntime", "clusterjit.ort")
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < _OLDEST_VERSION:
        raise Error(
            f"clusterjit.ort needs onnxruntime 1.24 or later, not {onnxruntime.__version__}"
        )
    return onnxruntime


def _device() -> Any:
    """Registers the library on first use."""
    onnxruntime = _onnxruntime()

    def find() -> Any:
        return next((d for d in onnxruntime.get_ep_devices() if d.ep_name == PROVIDER), None)

    with _registration_lock:
        if find() is None:
            onnxruntime.register_execution_provider_library(PROVIDER, library_path())
        if (device := find()) is None:
            raise Error("ONNX Runtime found no CPU to offer clusterjit's provider")
        return device
