"""Reads activity logs, with the damage that crashes, editors and log rotation do to them."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from google.protobuf import json_format

from clusterjit.errors import InputError
from clusterjit.listeners import Event
from clusterjit.proto import xla_activity_pb2 as activity

_MESSAGES: dict[str, type[Event]] = {
    "XlaAutoClusteringActivity": activity.XlaAutoClusteringActivity,
    "XlaJitCompilationActivity": activity.XlaJitCompilationActivity,
    "XlaOptimizationRemark": activity.XlaOptimizationRemark,
}
_LINE_START = '{"Xla'
# Quotes within JSON strings are escaped, so no name from a model can match this.
_EVENT_START = re.compile(r'(?=\{\s*"Xla\w+"\s*:)')
_GZIP_MAGIC = b"\x1f\x8b"


LogFiles: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class SkippedLine(NamedTuple):
    file: str
    line: int
    cause: str


@contextlib.contextmanager
def _open_text(path: str) -> Iterator[io.TextIOWrapper]:
    try:
        with open(path, "rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            is_utf16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8", "replace") as text:
                yield text
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None


def _parse(text: str) -> Event | str:
    """The event, or what is wrong with it."""
    try:
        record, _ = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return "it is cut short" if text.startswith("{") else "it is not JSON"
    if not isinstance(record, dict) or len(record) != 1:
        return "it is not an event"
    [(name, fields)] = record.items()
    if name not in _MESSAGES:
        return "it is not an event that this version knows"
    if not isinstance(fields, dict):
        return "it is not an event"
    try:
        return json_format.ParseDict(fields, _MESSAGES[name](), ignore_unknown_fields=True)
    except json_format.ParseError:
        return "a field has the wrong type"


def distinct_files(files: LogFiles) -> dict[str, str]:
    """Each file's path as it was given, by its real one. A file that is named twice counts once."""
    paths = [files] if isinstance(files, str | os.PathLike) else files
    return {os.path.realpath(path): os.fsdecode(path) for path in paths}


def read_log(path: str) -> Iterator[Event | SkippedLine]:
    """Raises InputError at the end if the file has lines, but none that starts as an event."""
    has_text = has_events = False
    with _open_text(path) as file:
        for number, line in enumerate(file, 1):
            # The next writer appends to a torn line, so a whole event may follow half of one.
            for piece in _EVENT_START.split(line):
                if text := piece.strip("\ufeff\0 \t\r\n"):
                    has_text |= line.endswith("\n") or not _LINE_START.startswith(text)
                    parsed = _parse(text)
                    if isinstance(parsed, str):
                        has_events |= text.startswith(_LINE_START)
                        yield SkippedLine(path, number, parsed)
                    else:
                        has_events = True
                        yield parsed
    if has_text and not has_events:
        raise InputError(f"{path} is not an activity log: no line of it is an event")
