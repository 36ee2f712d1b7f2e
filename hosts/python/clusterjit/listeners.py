"""Listeners hear what clusterjit does, as TensorFlow's XLA activity messages."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Self, TypeAlias

from clusterjit import _native
from clusterjit._base import log

if TYPE_CHECKING:
    from clusterjit.proto import xla_activity_pb2 as activity

Event: TypeAlias = (
    "activity.XlaAutoClusteringActivity"
    " | activity.XlaJitCompilationActivity"
    " | activity.XlaOptimizationRemark"
)
Listener: TypeAlias = Callable[[Event], object]

_relays: weakref.WeakSet[Relay] = weakref.WeakSet()
# In the order of registration. The runtime keeps each alive until it is removed.
_process_wide: weakref.WeakKeyDictionary[Relay, None] = weakref.WeakKeyDictionary()


class Relay:
    """Stands between the runtime and a listener: parses its events and logs its errors."""

    # The garbage collector may empty a relay just before its session is closed and flushes it.
    listener: Listener | None = None
    needs_flush = False

    def __init__(self, listener: Listener) -> None:
        if not callable(listener):
            raise TypeError(f"a listener must be callable, not {type(listener).__name__}")
        # Imported now, since an event may come on a thread that an import would deadlock.
        from clusterjit.proto import xla_activity_pb2

        self._messages = xla_activity_pb2
        self.listener = listener
        _relays.add(self)

    def __call__(self, message: str | None = None, serialized: bytes = b"") -> None:
        """Passes an event on or, with no arguments, a flush."""
        listener = self.listener
        if listener is None:
            return
        if message == "CompileStarted":
            listener = getattr(listener, "compile_started", None)
            if listener is None:
                return
        self.needs_flush = message is not None
        try:
            if message is not None:
                listener(getattr(self._messages, message).FromString(serialized))
            elif hasattr(listener, "flush"):
                listener.flush()
        except Exception as error:
            log.warn(f"listener {listener!r} failed: {error!r}", error)


class ListenerHandle:
    """One registration. As a context manager, it removes the listener at the end of the block."""

    def __init__(self, registration: _native.ListenerHandle, relay: Relay) -> None:
        self._registration = registration
        self._relay = relay

    def flush(self) -> None:
        """Calls the listener's `flush` method, if it has one."""
        self._relay()

    def remove(self) -> None:
        """Waits for calls in flight on other threads, then flushes and drops the listener."""
        self._registration.remove()
        self._relay.listener = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_listener(listener: Listener) -> ListenerHandle:
    """Calls `listener` with the events of every session, on the thread that makes each one."""
    relay = Relay(listener)
    _process_wide[relay] = None
    return ListenerHandle(_native.add_listener(relay), relay)


def process_wide_relays() -> list[Relay]:
    """For passing on the events of other processes."""
    return [relay for reference in _process_wide.keyrefs() if (relay := reference())]


def flush_listeners() -> None:
    """Flushes the listeners that `add_listener` registered."""
    _native.flush_listeners()


def shut_down() -> None:
    """Ends background work and flushes every listener, while the interpreter can still run them."""
    _native.shutdown()
    for relay in list(_relays):
        if relay.needs_flush:
            relay()
