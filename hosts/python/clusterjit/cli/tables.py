"""Prints a report's tables."""

import json
from collections.abc import Iterable

from clusterjit._base.tables import Cell, Table, Unit
from clusterjit._reports.report import Report
from clusterjit.cli import display


def cell_text(value: Cell, unit: Unit) -> str:
    if value is None:
        return "-"
    if isinstance(value, str | bool):
        return str(value)
    if unit == Unit.SECONDS:
        return "-" * (value < 0) + display.duration(abs(value)) if value else "0"
    if unit == Unit.PLAIN:
        return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
    return f"{value:+.1%}" if unit == Unit.CHANGE else f"{value:.1%}"


def print_table(
    table: Table, headers: dict[str, str], limit: int | None = None, *, wrap: bool = True
) -> None:
    """`headers` has the columns to show, each with its heading."""
    rows: Iterable[Iterable[str]] = (
        [cell_text(row[column], table.unit(row, column)) for column in headers]
        for row in table[:limit]
    )
    display.print_table(
        [">" * table.is_numeric(c) + text for c, text in headers.items()], rows, wrap=wrap
    )
    if limit is not None and len(table) > limit:
        display.print_line(f"and {len(table) - limit} more rows; --json has all")


def print_json(report: Report) -> None:
    print(json.dumps(dict(report), indent=2))
