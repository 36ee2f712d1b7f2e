"""Records what a program puts into ONNX Runtime's options, which cannot all be read back."""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

from clusterjit._compat.settings import CPU_PROVIDER, RunOptions, SessionOptions
from clusterjit._launch.conversions import from_ort_value, onnxruntime

# The methods of SessionOptions that change it start with these.
_SETTERS = ("add_", "clear_", "register_", "set_")


class _Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...]


_calls: weakref.WeakKeyDictionary[Any, list[_Call]] = weakref.WeakKeyDictionary()
_run_options: weakref.WeakKeyDictionary[Any, RunOptions] = weakref.WeakKeyDictionary()


def _record_method(cls: Any, name: str) -> None:
    original = getattr(cls, name)

    @functools.wraps(original)
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = original(self, *arguments, **keywords)
        if name == "__init__":
            _calls[self] = []
        elif self in _calls:
            _calls[self].append(_Call(name, (*arguments, *keywords.values())))
        return result

    setattr(cls, name, method)


def start(package: Any) -> None:
    for name in list(vars(package.SessionOptions)):
        if name == "__init__" or name.startswith(_SETTERS):
            _record_method(package.SessionOptions, name)
    terminate = package.RunOptions.terminate

    def set_terminate(self: Any, value: bool) -> None:
        terminate.fset(self, value)
        our_run_options(self).terminate = self.terminate

    package.RunOptions.terminate = property(terminate.fget, set_terminate, doc=terminate.__doc__)


def our_run_options(theirs: Any) -> Any:
    """A twin, through which `terminate` stops a run that has begun."""
    if not isinstance(theirs, onnxruntime().RunOptions):
        return theirs
    ours = _run_options.get(theirs)
    if ours is None:
        ours = _run_options.setdefault(theirs, RunOptions())
        ours.terminate = theirs.terminate
    return ours


def obstacle(options: Any) -> str | None:
    """Why a session with these options must stay with ONNX Runtime."""
    if options not in _calls:
        return "its SessionOptions were made before the switch, so what they hold is unknown"
    for method, arguments in _calls[options]:
        if method == "add_provider" and arguments[0] != CPU_PROVIDER:
            return f"it asks for {arguments[0]}"
        if method == "add_provider_for_devices":
            if names := [d.ep_name for d in arguments[0] if d.ep_name != CPU_PROVIDER]:
                return f"it asks for {names[0]}"
        elif method.startswith("set_provider_selection_policy"):
            return "it chooses its devices by a policy"
    return None


def copy_of(options: Any) -> Any:
    """Without providers. A program may use one SessionOptions for many sessions."""
    cls = onnxruntime().SessionOptions
    copy = cls()
    for name, member in vars(cls).items():
        if isinstance(member, property) and member.fset:
            setattr(copy, name, getattr(options, name))
    for method, arguments in _calls[options]:
        if not method.startswith("add_provider"):
            getattr(copy, method)(*arguments)
    return copy


def our_session_options(options: Any) -> SessionOptions:
    ours = SessionOptions._copy_of(options)
    for method, arguments in _calls[options]:
        if method == "add_initializer":
            ours.add_initializer(arguments[0], from_ort_value(*arguments))
        elif method == "add_external_initializers":
            ours.add_external_initializers(arguments[0], list(map(from_ort_value, *arguments)))
        elif method.startswith(("add_external_initializers_from", "add_free_dimension")):
            getattr(ours, method)(*arguments)
    return ours
