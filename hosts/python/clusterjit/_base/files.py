"""Writes a file so that a failure never leaves half of it."""

import contextlib
import os
import pathlib
from collections.abc import Iterator
from typing import BinaryIO

from clusterjit.errors import Error


@contextlib.contextmanager
def replacing(path: pathlib.Path) -> Iterator[BinaryIO]:
    """Replaces a regular file atomically, and writes straight into a pipe or device."""
    try:
        if path.exists() and not path.is_file():
            with open(path, "wb") as file:
                yield file
            return
        target = path.resolve()
        partial = target.with_name(f".clusterjit-{os.urandom(8).hex()}.partial")
        try:
            with open(partial, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None
