"""The settings in force in this process, which its subprocesses get through the environment."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from collections.abc import Mapping

from clusterjit._base.arguments import as_text, resolve_options
from clusterjit._launch.startup.sitecustomize import FOLDER
from clusterjit.errors import OptionError
from clusterjit.listeners import Listener

_VARIABLE = "CLUSTERJIT_LAUNCH"
_PATH_OPTIONS = ("activity_log", "cache_dir", "dump_dir")


@dataclasses.dataclass(frozen=True)
class Settings:
    options: dict[str, str] = dataclasses.field(default_factory=dict)
    ledgers: tuple[str, ...] = ()  # A folder for each summary that counts this process.
    compare: bool = False
    listeners: tuple[Listener, ...] = ()  # These stay in this process and its forks.


def checked_options(options: Mapping[str, object]) -> dict[str, str]:
    """As text, and with absolute paths, since the application may change its folder."""
    texts = as_text(options)
    resolve_options(texts)
    return texts | {name: os.path.abspath(texts[name]) for name in _PATH_OPTIONS if texts.get(name)}


def _inherited() -> Settings | None:
    if not (text := os.environ.get(_VARIABLE)):
        return None
    try:
        fields = json.loads(text)
        return Settings(dict(fields["options"]), tuple(fields["ledgers"]), bool(fields["compare"]))
    except (ValueError, TypeError, KeyError) as error:
        raise OptionError(f"{_VARIABLE} was not set by this clusterjit: {error!r}") from None


_current = _inherited()


def current() -> Settings | None:
    """None if new sessions are ONNX Runtime's."""
    return _current


def put_in_force(settings: Settings | None) -> None:
    global _current
    _current = settings
    path = os.environ.get("PYTHONPATH")
    folders = [folder for folder in path.split(os.pathsep) if folder != FOLDER] if path else []
    if settings is None:
        os.environ.pop(_VARIABLE, None)
    else:
        fields = {name: getattr(settings, name) for name in ("options", "ledgers", "compare")}
        os.environ[_VARIABLE] = json.dumps(fields)
        folders.insert(0, FOLDER)
    if folders:
        os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    else:
        os.environ.pop("PYTHONPATH", None)


def is_called_by_clusterjit() -> bool:
    """Of the function that calls this. When `check` or `bench` want ONNX Runtime, they mean it."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("clusterjit.")
