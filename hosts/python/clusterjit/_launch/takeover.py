"""Diverts the installed ONNX Runtime's sessions to clusterjit.

Its classes are changed in place and not replaced. So names that were imported earlier, subclasses
and `isinstance` all work, and a session that is left alone runs ONNX Runtime's own code.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from clusterjit._launch import recording, settings
from clusterjit._launch.conversions import catchable, onnxruntime
from clusterjit._launch.delegates import ADAPTED, Binding, Delegate
from clusterjit._launch.meter import open_account
from clusterjit._launch.session import SwitchedSession
from clusterjit.errors import Error, InputError, UnsupportedError

Method = Callable[..., Any]

# Programs pass on `get_available_providers()`, which lists Azure's even in a build for CPUs.
_CPU_PROVIDERS = ("CPUExecutionProvider", "AzureExecutionProvider")
# These only read attributes that a diverted session has, or make an IOBinding.
_UNTOUCHED = ("get_session_options", "get_inputs", "get_outputs", "get_providers", "io_binding")


def take_over(package: Any) -> None:
    session = package.InferenceSession
    if hasattr(session, "_clusterjit") or issubclass(session, SwitchedSession):
        return
    recording.start(package)
    special = {"run_with_iobinding": _run_with_iobinding, "set_providers": _set_providers}
    for name, method in _methods(session):
        if name not in _UNTOUCHED:
            diverted = special[name](method) if name in special else _session_method(name, method)
            setattr(session, name, functools.wraps(method)(diverted))
    for name, method in _methods(package.IOBinding):
        setattr(package.IOBinding, name, functools.wraps(method)(_binding_method(name, method)))
    session._clusterjit = package.IOBinding._clusterjit = None
    session.__init__ = _session_init(session.__init__, package)
    session.__getattr__ = _session_attribute
    package.IOBinding.__init__ = _binding_init(package.IOBinding.__init__)


def _methods(cls: type) -> list[tuple[str, Method]]:
    members = inspect.getmembers(cls, inspect.isfunction)
    return [(name, member) for name, member in members if not name.startswith("_")]


def _other_device(providers: Any) -> str | None:
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider[0] if isinstance(provider, tuple | list) and provider else provider
        if name not in _CPU_PROVIDERS:
            return f"it asks for {name}"
    return None


def _session_init(original: Method, package: Any) -> Method:
    @functools.wraps(original)
    def init(
        self: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> None:
        vars(self).pop("_clusterjit", None)
        open_theirs = functools.partial(
            original, self, path_or_bytes, sess_options, providers, provider_options, **kwargs
        )
        in_force = settings.current()
        options = package.SessionOptions() if sess_options is None else sess_options
        model = (
            os.fspath(path_or_bytes) if isinstance(path_or_bytes, os.PathLike) else path_or_bytes
        )
        is_well_typed = isinstance(model, str | bytes) and isinstance(
            options, package.SessionOptions
        )
        if in_force is None or not is_well_typed or settings.is_called_by_clusterjit():
            open_theirs()
        elif reason := _other_device(providers) or recording.obstacle(options):
            open_theirs()
            open_account(in_force, model, self.get_modelmeta().graph_name, "onnxruntime", reason)
        else:
            delegate = Delegate(model, options, kwargs, in_force)
            delegate.open(self)
            self._clusterjit = delegate

    return init


def _session_attribute(self: Any, name: str) -> Any:
    if name == "_sess" and self._clusterjit is not None:
        self._clusterjit.hand_over(self, "the program uses the session's private '_sess'")
    return object.__getattribute__(self, name)


def _session_method(name: str, original: Method) -> Method:
    ours = ADAPTED.get(name) or getattr(SwitchedSession, name, None)

    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        delegate: Delegate | None = self._clusterjit
        if delegate is None:
            return original(self, *arguments, **keywords)
        if delegate.theirs is None:
            reason = f"clusterjit has no {name}()"
            if ours is not None:
                try:
                    return ours(delegate.ours, *arguments, **keywords)
                except UnsupportedError as error:
                    reason = str(error)
                except Error as error:
                    raise catchable(error) from error.__cause__
            delegate.hand_over(self, reason)
        return delegate.call_theirs(name, original.__get__(self), *arguments, **keywords)

    return method


def _set_providers(original: Method) -> Method:
    def set_providers(self: Any, providers: Any = None, provider_options: Any = None) -> None:
        delegate: Delegate | None = self._clusterjit
        if delegate is None:
            original(self, providers, provider_options)
        elif reason := _other_device(providers):
            arguments = (delegate.model, delegate.given_options, providers, provider_options)
            onnxruntime().InferenceSession.__init__(self, *arguments, **delegate.keywords)
            name = self.get_modelmeta().graph_name
            open_account(delegate.settings, delegate.model, name, "onnxruntime", reason)

    return set_providers


def _run_with_iobinding(original: Method) -> Method:
    def run_with_iobinding(self: Any, iobinding: Any, run_options: Any = None) -> None:
        """A binding that was made before a hand-over stays on clusterjit."""
        delegate: Delegate | None = self._clusterjit
        binding: Binding | None = getattr(iobinding, "_clusterjit", None)
        if delegate is None and binding is None:
            original(self, iobinding, run_options)
        elif delegate and delegate.theirs is not None and binding is None:
            delegate.call_theirs("run_with_iobinding", original, self, iobinding, run_options)
        elif not delegate or not delegate.ours or binding is None:
            raise catchable(InputError("the binding belongs to another session"))
        else:
            try:
                delegate.ours.run_with_iobinding(binding, recording.our_run_options(run_options))
            except Error as error:
                raise catchable(error) from error.__cause__

    return run_with_iobinding


def _binding_init(original: Method) -> Method:
    @functools.wraps(original)
    def init(self: Any, session: Any) -> None:
        delegate: Delegate | None = getattr(session, "_clusterjit", None)
        if delegate and delegate.ours and delegate.theirs is None:
            self._clusterjit = Binding(delegate.ours)
        else:
            original(self, session)

    return init


def _binding_method(name: str, original: Method) -> Method:
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._clusterjit is None:
            return original(self, *arguments, **keywords)
        try:
            return getattr(self._clusterjit, name)(*arguments, **keywords)
        except Error as error:
            raise catchable(error) from error.__cause__

    return method
