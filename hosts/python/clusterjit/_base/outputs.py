"""Checks the name of a file that is about to be written."""

import os
import pathlib
from collections.abc import Collection, Iterable

from clusterjit.errors import OptionError


def checked_output(
    output: str | os.PathLike[str], suffixes: Collection[str], sources: Iterable[str]
) -> tuple[pathlib.Path, str]:
    """The path, and its suffix in lower case. `sources` are the files that were read."""
    path = pathlib.Path(output)
    suffix = path.suffix.lower()
    if suffix not in suffixes:
        raise OptionError(f"the name of the output, {path}, must end in {' or '.join(suffixes)}")
    for source in sources:
        if os.path.realpath(source) == os.path.realpath(path):
            raise OptionError(f"the output would overwrite {source}, from which it is made")
    return path, suffix


def paths_among(*sources: object) -> list[str]:
    return [os.fsdecode(source) for source in sources if isinstance(source, str | os.PathLike)]
