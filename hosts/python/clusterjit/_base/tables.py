"""Tables of plain values, and the units that their columns' names imply."""

import collections
import enum
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

Cell: TypeAlias = str | int | float | bool | None
Row: TypeAlias = dict[str, Any]

CONTRACTIONS = ("MatMul", "Gemm", "Conv", "Einsum", "Attention")


class Unit(enum.StrEnum):
    PLAIN = "plain"
    SECONDS = "seconds"
    FRACTION = "fraction"
    CHANGE = "change"  # A signed fraction.


def unit_of(name: str) -> Unit:
    """For the name of a column, or the key of a row."""
    if name.endswith("seconds") or name.startswith("time_"):
        return Unit.SECONDS
    if name.endswith(("share", "hit_rate")):
        return Unit.FRACTION
    return Unit.CHANGE if name.endswith("change") else Unit.PLAIN


def encodable(text: str) -> str:
    """Escapes the lone surrogates that stand for a file name's bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


class Table(list[Row]):
    """Rows by column name. It knows its columns even when it is empty."""

    def __init__(self, columns: str, rows: Iterable[Iterable[Cell]] = ()) -> None:
        """`columns` are separated by spaces."""
        super().__init__()
        self.columns = tuple(columns.split())
        for row in rows:
            cells = (encodable(cell) if isinstance(cell, str) else cell for cell in row)
            self.append(dict(zip(self.columns, cells, strict=True)))

    @classmethod
    def of_entries(cls, entries: Mapping[str, Cell]) -> "Table":
        return cls("key value", entries.items())

    def unit(self, row: Row, column: str) -> Unit:
        """A column's name gives its unit, or else the row's key does."""
        unit = unit_of(column)
        return unit_of(row["key"]) if unit == Unit.PLAIN and "key" in row else unit

    def units(self) -> dict[str, Unit]:
        """By the name of each column, and each key."""
        keys = [row["key"] for row in self if "key" in row]
        return {name: unit_of(name) for name in (*self.columns, *keys)}

    def is_numeric(self, column: str) -> bool:
        values = [row[column] for row in self if row[column] is not None]
        return bool(values) and not any(isinstance(value, str | bool) for value in values)


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def kernel_ops_text(ops: Iterable[str]) -> str:
    """Such as "MatMul, 2 Add": the contractions, then the other ops in their order."""
    counts = collections.Counter(ops)
    ordered = sorted(counts, key=lambda op: not any(word in op for word in CONTRACTIONS))
    return ", ".join(f"{counts[op]} {op}" if counts[op] > 1 else op for op in ordered)


def histogram_text(counts: Mapping[str, int]) -> str:
    """Such as "2 Gemm, 1 Relu", commonest first."""
    ordered = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    return ", ".join(f"{count} {name}" for name, count in ordered)
