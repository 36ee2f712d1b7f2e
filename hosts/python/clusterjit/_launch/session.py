"""The clusterjit session that serves in place of one of ONNX Runtime's."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from clusterjit._base.arguments import ModelSource, model_content
from clusterjit._compat.settings import Providers, SessionOptions
from clusterjit._launch import settings
from clusterjit._launch.meter import Meter, Request, open_account
from clusterjit.listeners import Listener
from clusterjit.session import CompileProgress, InferenceSession, Recipe


class SwitchedSession(InferenceSession):
    """Takes its options from the settings in force, and is measured if they ask for a summary."""

    _given_path: str | None = None
    _open_reference: Callable[[], Any] | None = None

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        open_reference: Callable[[], Any] | None = None,
    ) -> None:
        in_force = settings.current() or settings.Settings()
        content = model_content(path_or_bytes)
        self._given_path = content if isinstance(content, str) else None
        self._open_reference = open_reference
        options: dict[str, Any] = in_force.options
        super().__init__(content, sess_options, providers, listeners=in_force.listeners, **options)

    def _start(
        self,
        recipe: Recipe,
        listeners: Iterable[Listener] = (),
        on_compile: Callable[[CompileProgress], object] | None = None,
    ) -> None:
        """An unpickled session starts here too."""
        super()._start(recipe, listeners, on_compile)
        self._meter: Meter | None = None
        self._not_pickled.add("_meter")
        if (in_force := settings.current()) and in_force.ledgers:
            model = self._given_path or self._model_bytes or b""
            account = open_account(in_force, model, self.get_modelmeta().graph_name, "clusterjit")
            self._meter = Meter(account, self._open_reference)
            self.add_listener(self._meter)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        run, meter = super().run, self._meter
        if meter is None:
            return run(output_names, input_feed, run_options)
        results = meter.timed(run, output_names, input_feed, run_options)
        if meter.wants_sample():
            meter.sample(Request(output_names, input_feed), results, run, self.wait_for_compiles)
        return results

    def _run_into(
        self,
        output_names: Sequence[str],
        input_feed: Mapping[str, Any],
        run_options: object,
        buffers: Mapping[str, Any],
    ) -> list[Any]:
        run_into, meter = super()._run_into, self._meter
        if meter is None:
            return run_into(output_names, input_feed, run_options, buffers)
        # An output may overwrite an input.
        request = Request(output_names, copy.deepcopy(input_feed)) if meter.wants_sample() else None
        results = meter.timed(run_into, output_names, input_feed, run_options, buffers)
        if request:
            whole = [buffers.get(name, r) for name, r in zip(output_names, results, strict=True)]
            meter.sample(request, whole, super().run, self.wait_for_compiles)
        return results
