"""Numbers, names and paragraphs for people to read."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clusterjit.proto.analysis_pb2 import Analysis

WIDTH = 100


class Text(str):
    """A string that a prompt or a notebook shows as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    unit, value = ("ms", seconds * 1e3) if seconds >= 1e-3 else ("us", seconds * 1e6)
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def fingerprint(number: int) -> str:
    """The one spelling for people. Protobuf's JSON and the cache's file names have decimals."""
    return f"{number:016x}"


def printable(text: str) -> str:
    """Escapes what could control a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def page(lines: Iterable[str]) -> Text:
    """Joins the lines. A line break within one comes from a model, and is escaped."""
    return Text("\n".join(printable(line).replace("\n", "\\n").rstrip() for line in lines))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + "s" * (number != 1)


def scaled(number: int, unit: str = "") -> str:
    """To three digits, such as "1.25 M" or "640 kB". Numbers below 10,000 are exact."""
    if number < 10_000:
        return f"{number} {unit}".rstrip()
    rounded = float(f"{number:.3g}")
    power = min((len(str(int(rounded))) - 1) // 3, 6)
    return f"{rounded / 1000**power:.3g} {' kMGTPE'[power]}{unit}"


def share(part: float, whole: float) -> str:
    if not part or not whole:
        return "0%"
    return "<0.1%" if part / whole < 0.001 else f"{part / whole:.1%}".replace("100.0", "100")


def wrapped(items: Sequence[str], indent: int, lead: str = "") -> list[str]:
    """A list with commas, broken only between its items."""
    lines = [" " * indent + lead]
    for position, item in enumerate(items):
        if position and len(lines[-1]) + len(item) >= WIDTH:
            lines.append(" " * (indent + len(lead)))
        lines[-1] += item + ", " * (position + 1 < len(items))
    return lines


def paragraph(text: str, indent: int, lead: str = "") -> list[str]:
    """`text`, wrapped between words, with its later lines aligned under the end of `lead`."""
    margin = " " * (indent + len(lead))
    lines = [
        line
        for part in text.splitlines()
        for line in textwrap.wrap(
            part, WIDTH - len(margin), break_long_words=False, break_on_hyphens=False
        )
    ]
    return [(margin if i else " " * indent + lead) + line for i, line in enumerate(lines)]


def columns(rows: Sequence[Sequence[object]], alignments: str, indent: int = 2) -> list[str]:
    """Aligned as "<" or ">" says. Unlike a table that fits a terminal, it never cuts a name."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        " " * indent
        + "  ".join(
            f"{cell:{alignment}{width}}"
            for cell, alignment, width in zip(row, alignments, widths, strict=True)
        )
        for row in cells
    ]


def op_name(node: Analysis.Node) -> str:
    return f"{node.domain}.{node.op}" if node.domain else node.op


def is_whole(value: Analysis.Value) -> bool:
    """Whether it is a constant whose preview has all of its elements."""
    return bool(value.preview) and not value.preview.endswith(", ...]")


def extents(dimensions: Iterable[Analysis.Dimension]) -> str:
    """Such as "batch=1, length=128"."""
    return ", ".join(f"{entry.name}={entry.example}" for entry in dimensions)
