"""Named tables, and the files that they can be saved as."""

from __future__ import annotations

import html
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from clusterjit._base import files, optional
from clusterjit._base.outputs import checked_output
from clusterjit._base.tables import Table, encodable

if TYPE_CHECKING:
    from clusterjit.proto.analysis_pb2 import Analysis

SUFFIXES = (".xlsx", ".html")


class Report(Mapping[str, Table]):
    """Tables by name, each a list of rows as dictionaries. Functions of clusterjit make these."""

    def __init__(
        self,
        title: str,
        tables: Mapping[str, Table],
        analysis: Analysis | None = None,
        sources: Iterable[str] = (),
    ) -> None:
        self._title = encodable(title)
        self._tables = dict(tables)
        self._analysis = analysis
        self._sources = [os.path.abspath(source) for source in sources]

    def __getitem__(self, name: str) -> Table:
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(table)}" for name, table in self.items())
        return f"<Report {self._title!r}, with rows in {sizes}>"

    def to_pandas(self, name: str) -> Any:
        """One table as a DataFrame, which has its columns even if it has no rows."""
        pandas = optional.require("pandas", "to_pandas")
        return pandas.DataFrame(list(self[name]), columns=self[name].columns)

    def _repr_html_(self) -> str:
        from clusterjit._reports import web_page

        page = html.escape(web_page.render(self._title, self, self._analysis))
        return (
            f'<iframe sandbox="allow-scripts" width="100%" height="800" srcdoc="{page}"></iframe>'
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a workbook (.xlsx) or a self-contained page (.html), atomically."""
        from clusterjit._reports import web_page, workbook

        target, suffix = checked_output(path, SUFFIXES, self._sources)
        if suffix == ".xlsx":
            content = workbook.render(self._title, self)
        else:
            content = web_page.render(self._title, self, self._analysis).encode()
        with files.replacing(target) as file:
            file.write(content)
