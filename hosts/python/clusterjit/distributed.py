"""Runs a model on the workers of a Dask cluster.

with DistributedSession(client, "model.onnx", listeners=[print]) as session:
    for outputs in session.map(batches): ...
"""

from __future__ import annotations

import asyncio
import collections
import os
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self

from clusterjit import listeners
from clusterjit._base import optional
from clusterjit.errors import OptionError, RunError
from clusterjit.listeners import Event, Listener, Relay
from clusterjit.session import InferenceSession, ModelSource, Recipe, resolve_options

if TYPE_CHECKING:
    import distributed
else:
    distributed = optional.require("distributed", "clusterjit.distributed")

__all__ = ["DistributedSession"]

_PENDING_PER_THREAD = 4
_INTERPRETER = uuid.uuid4().hex


def _this_process() -> str:
    """Unlike a process id, it tells machines apart."""
    return f"{_INTERPRETER}-{os.getpid()}"


class _ModelPlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """The scheduler sends a plugin to each worker once, those that start later included."""

    def __init__(self, name: str, recipe: Recipe) -> None:
        self.name = name
        self._recipe = recipe

    def setup(self, worker: distributed.Worker) -> None:
        self._worker = worker
        self._lock = threading.Lock()
        self._session: InferenceSession | None = None

    def session(self) -> InferenceSession:
        """Opened by the first task, since `setup` must not hold up the worker's event loop."""
        with self._lock:
            if self._session is None:
                recipe = self._recipe
                # Dask already runs a task on each core.
                if resolve_options(recipe.options).get("threads") == "0":
                    recipe = recipe._replace(options={"threads": "1", **recipe.options})
                self._session = InferenceSession._from_recipe(recipe, [self._forward])
            return self._session

    def _forward(self, event: Event) -> None:
        message = [_this_process(), type(event).__name__, event.SerializeToString()]
        self._worker.log_event(self.name, message)

    async def teardown(self, worker: distributed.Worker) -> None:
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        with self._lock:
            if self._session is not None:
                self._session.close()


def _run_batch(name: str, output_names: list[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
    plugin = distributed.get_worker().plugins.get(name)
    if plugin is None:
        raise RunError("the session is closed")
    session: InferenceSession = plugin.session()
    return session.run(output_names, feeds)


class DistributedSession:
    """A session on each worker of a Dask cluster, until `close()`.

    The workers need clusterjit, but not the model's files. Their events go to `listeners`, to the
    listeners of `model` if it is a session, and to this process's `add_listener` ones.

    Args:
        client: a synchronous `distributed.Client`.
        model: a path, a serialized model, a ModelProto, or a session whose options carry over.
        listeners: called with the workers' events, on one background thread.
        options: any of clusterjit's options. Here `threads` is 1 by default.
    """

    def __init__(
        self,
        client: distributed.Client,
        model: ModelSource | InferenceSession,
        *,
        listeners: Iterable[Listener] = (),
        **options: object,
    ) -> None:
        if client.asynchronous:
            raise OptionError("DistributedSession needs a synchronous Dask client")
        self._client = client
        self._name = f"clusterjit-{uuid.uuid4().hex}"
        self._own_relays = [Relay(listener) for listener in listeners]
        self._model_relays = model._relays if isinstance(model, InferenceSession) else []
        # Listeners may be slow or use the client, so they stay off its event loop.
        self._delivery = ThreadPoolExecutor(1, "clusterjit-events")
        plugin = _ModelPlugin(self._name, Recipe.of(model, options))
        self._is_open = True
        client.subscribe_topic(self._name, self._receive)
        try:
            client.register_plugin(plugin)
        except BaseException:
            self.close()
            raise

    def submit(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any] | distributed.Future
    ) -> distributed.Future:
        """Starts `run(output_names, input_feed)` on some worker. Inputs may be futures."""
        if not self._is_open:
            raise RunError("the session is closed")
        if isinstance(input_feed, Mapping):
            input_feed = dict(input_feed)  # Dask looks for futures only in a real dict.
        key = f"clusterjit-run-{uuid.uuid4().hex}"
        return self._client.submit(_run_batch, self._name, output_names, input_feed, key=key)

    def map(
        self,
        batches: Iterable[Mapping[str, Any] | distributed.Future],
        output_names: Sequence[str] | None = None,
        *,
        max_pending: int | None = None,
    ) -> Iterator[list[Any]]:
        """Yields each batch's outputs, in order. A batch that fails raises its error in its turn.

        `batches` is read at most `max_pending` ahead: by default four for each worker thread.
        """
        if max_pending is not None and max_pending < 1:
            raise OptionError(f"max_pending must be at least 1, not {max_pending}")
        limit = max_pending or _PENDING_PER_THREAD * max(2, sum(self._client.nthreads().values()))
        return self._map(batches, output_names, limit)

    def _map(
        self, batches: Iterable[Any], output_names: Sequence[str] | None, limit: int
    ) -> Iterator[list[Any]]:
        pending: collections.deque[distributed.Future] = collections.deque()
        try:
            for batch in batches:
                pending.append(self.submit(output_names, batch))
                if len(pending) >= limit:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pending.clear()  # Dask drops the tasks whose futures are gone.
        if self._is_open:
            # A task's events travel ahead of its result, so they are all in the queue by now.
            self._delivery.submit(lambda: None).result()

    def close(self) -> None:
        """Frees the model on the scheduler and the workers, and flushes the listeners."""
        if not self._is_open:
            return
        self._is_open = False
        try:
            if self._client.status == "running":
                self._client.unsubscribe_topic(self._name)
                self._client.unregister_worker_plugin(self._name)
        finally:
            self._delivery.shutdown()
            for relay in self._own_relays:
                relay()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _receive(self, event: tuple[float, Sequence[Any]]) -> None:
        if self._is_open:
            self._delivery.submit(self._deliver, *event[1])

    def _deliver(self, process: str, message: str, serialized: bytes) -> None:
        # A worker that is a thread of this process has told the process-wide listeners itself.
        everyones = [] if process == _this_process() else listeners.process_wide_relays()
        for relay in [*everyones, *self._model_relays, *self._own_relays]:
            relay(message, serialized)
