"""Tables as an Excel workbook, one sheet each, with charts."""

import io
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from clusterjit._base import optional
from clusterjit._base.tables import Cell, Table, Unit
from clusterjit.errors import Error

# Excel's limits.
_MAX_ROWS = 2**20 - 1
_MAX_TEXT = 32767

_MAX_WIDTH = 80  # Of a column, in characters. Longer text wraps.
_MAX_LINES = 6  # Of a row.
_LINE_POINTS = 15
_MAX_COLUMNS_BESIDE_CHART = 6
_MAX_BARS = 20
_BLUE = "#3B6FB6"

_NUMBER_FORMATS = {
    Unit.SECONDS: "0.000000",
    Unit.FRACTION: "0.0%",
    Unit.CHANGE: "+0.0%;-0.0%;0.0%",
}
_BOOLEAN_FORMAT = '"TRUE";"TRUE";"FALSE"'
_MAGNITUDE_FORMAT = '[>=1000000000]0.0,,,"G";[>=1000000]0.0,,"M";#,##0'


class _Chart(NamedTuple):
    title: str
    labels: str
    values: str
    number_format: str = "#,##0"


# By sheet. A chart is left out if the sheet lacks its columns, or has expressions or only zeros
# there.
_CHARTS = {
    "stats_agg": [
        _Chart("Nodes removed", "pattern", "removed"),
        _Chart("Seconds", "pattern", "time_in", "0.00000"),
    ],
    "node_stats": [
        _Chart("Nodes by op type", "op_type", "count"),
        _Chart("FLOPs by op type", "op_type", "flops", _MAGNITUDE_FORMAT),
        _Chart("FLOPs by op type", "op_type", "flops_at_dims", _MAGNITUDE_FORMAT),
    ],
    "clusters": [
        _Chart("Nodes by cluster", "cluster", "nodes"),
        _Chart("Compile time, in seconds", "cluster", "compile_seconds", "0.000"),
    ],
    "kernels": [_Chart("Share of the run time", "kernel", "share", "0.0%")],
}


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _shown_width(value: Cell, unit: Unit) -> int:
    if isinstance(value, str):
        return max(map(_width, value.split("\n")))
    if value is None:
        return 0
    return len(
        f"{value:,}" if isinstance(value, int) else f"{value:,.{6 if unit == Unit.SECONDS else 2}f}"
    )


class _Writer:
    def __init__(self, book: Any) -> None:
        self._book = book
        self._formats: dict[tuple[tuple[str, object], ...], Any] = {}

    def _format(self, **properties: object) -> Any:
        key = tuple(properties.items())
        if key not in self._formats:
            self._formats[key] = self._book.add_format({"valign": "top", **properties})
        return self._formats[key]

    def add_sheet(self, name: str, table: Table) -> None:
        if len(table) > _MAX_ROWS:
            raise Error(f"the table '{name}' has {len(table)} rows, more than a sheet can hold")
        sheet = self._book.add_worksheet(name)
        lines = [1] * len(table)
        for x, column in enumerate(table.columns):
            # Expressions stand among the numbers of FLOPs.
            is_right = table.is_numeric(column) or column.endswith("flops")
            place = {"align": "right"} if is_right else {"align": "left", "indent": 1}
            widths = [_shown_width(row[column], table.unit(row, column)) for row in table]
            width = min(max([len(column) + 1, *widths]), _MAX_WIDTH)
            sheet.set_column(x, x, width * 1.1 + 4)
            clear_of_filter_button = place | {"indent": 2 if is_right else 1}
            header = self._format(
                bold=True, font_color="white", bg_color=_BLUE, **clear_of_filter_button
            )
            sheet.write_string(0, x, column, header)
            # Text in the last column runs on to the right, and lists of nodes are too long to show.
            wraps = is_right or column not in (table.columns[-1], "nodes")
            for y, row in enumerate(table):
                style = place | {"text_wrap": wraps and widths[y] > width}
                self._write(sheet, y + 1, x, row[column], table.unit(row, column), style)
                if wraps:
                    lines[y] = max(lines[y], -(-widths[y] // width))
        for y, count in enumerate(lines):
            if count > 1:
                sheet.set_row(y + 1, _LINE_POINTS * min(count, _MAX_LINES))
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(table), len(table.columns) - 1)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        sheet.repeat_rows(0)
        self._add_charts(sheet, name, table)

    def _write(
        self, sheet: Any, y: int, x: int, value: Cell, unit: Unit, style: Mapping[str, object]
    ) -> None:
        if isinstance(value, str):
            self._write_text(sheet, y, x, value, self._format(**style))
        elif isinstance(value, bool):
            sheet.write_boolean(y, x, value, self._format(**style, num_format=_BOOLEAN_FORMAT))
        elif value is not None:
            plain = "#,##0" if isinstance(value, int) else "#,##0.00"
            number_format = _NUMBER_FORMATS.get(unit, plain)
            sheet.write_number(y, x, value, self._format(**style, num_format=number_format))

    @staticmethod
    def _write_text(sheet: Any, y: int, x: int, text: str, style: Any) -> None:
        if len(text) > _MAX_TEXT:
            text = text[: _MAX_TEXT - 1] + "…"
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would take such a string for its own XML, and not escape it.
            sheet.write_rich_string(y, x, text[0], text[1], text[2:], style)
        elif text:
            sheet.write_string(y, x, text, style)

    def _add_charts(self, sheet: Any, name: str, table: Table) -> None:
        """Beside a narrow table. Beside a wide one they would be out of sight, so they go below."""
        is_narrow = len(table.columns) <= _MAX_COLUMNS_BESIDE_CHART
        top, left = (1, len(table.columns) + 1) if is_narrow else (len(table) + 2, 0)
        for spec in _CHARTS.get(name, []):
            if not {spec.labels, spec.values} <= set(table.columns):
                continue
            values = [row[spec.values] for row in table]
            bars = _bar_count(values)
            if bars < 2:
                continue

            def cells(column: str, bars: int = bars) -> list[object]:
                x = table.columns.index(column)
                return [name, 1, x, bars, x]

            chart = self._book.add_chart({"type": "bar"})
            chart.add_series(
                {
                    "categories": cells(spec.labels),
                    "values": cells(spec.values),
                    "fill": {"color": _BLUE},
                    "gap": 40,
                    "data_labels": {"value": True, "num_format": spec.number_format},
                }
            )
            suffix = f" (first {bars} of {len(table)} rows)" if bars < len(table) else ""
            chart.set_title({"name": spec.title + suffix, "name_font": {"size": 12}})
            chart.set_legend({"none": True})
            chart.set_y_axis({"reverse": True, "interval_unit": 1})
            chart.set_x_axis({"visible": False, "min": 0, "major_gridlines": {"visible": False}})
            rows = bars + 4
            chart.set_size({"width": 560, "height": rows * 20})
            sheet.insert_chart(top, left, chart, {"object_position": 3})
            top += rows + 1


def _bar_count(values: list[Cell]) -> int:
    """How many leading rows to chart: a screenful, or more if the largest values come later."""
    numbers = [value if isinstance(value, int | float) else 0 for value in values]
    if not any(numbers) or any(isinstance(value, str) for value in values):
        return 0
    large = [y for y, number in enumerate(numbers) if number >= sum(numbers) / 20]
    return max([min(len(values), _MAX_BARS), *(y + 1 for y in large)])


def render(title: str, tables: Mapping[str, Table]) -> bytes:
    xlsxwriter = optional.require("xlsxwriter", "writing a workbook", "XlsxWriter")
    content = io.BytesIO()
    book = xlsxwriter.Workbook(content, {"in_memory": True, "nan_inf_to_errors": True})
    book.set_properties({"title": title})
    writer = _Writer(book)
    for name, table in tables.items():
        writer.add_sheet(name, table)
    book.close()
    return content.getvalue()
