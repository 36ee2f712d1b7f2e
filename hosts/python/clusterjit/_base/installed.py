"""The native files that come with the package."""

import os
import signal
import sys
from typing import NoReturn

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def path(*parts: str) -> str:
    return os.path.join(_PACKAGE, *parts)


def get_include() -> str:
    """The folder of the C header, clusterjit.h."""
    return path("include")


def get_library_dir() -> str:
    """The folder of libclusterjit.so."""
    return _PACKAGE


def become(program: str, arguments: list[str]) -> NoReturn:
    """Replaces this process."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, arguments)


def _become(tool: str) -> NoReturn:
    become(path("bin", tool), [tool, *sys.argv[1:]])


def run_runner() -> NoReturn:
    _become("clusterjit-run")


def run_opt() -> NoReturn:
    _become("clusterjit-opt")
