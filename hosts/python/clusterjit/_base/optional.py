"""Imports the packages that only some features need."""

import importlib
from typing import Any

from clusterjit.errors import Error


def require(module: str, feature: str, package: str | None = None) -> Any:
    """The module, or else an error that says how to install `package`, by default its namesake."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(
            f"{feature} needs a package: pip install {package or module} ({error})"
        ) from None
