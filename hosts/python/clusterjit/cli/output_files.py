"""Writes the files that a command is asked for."""

import json
import pathlib

from clusterjit._base.files import replacing

__all__ = ["replacing", "write_json"]


def write_json(path: pathlib.Path, value: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")
