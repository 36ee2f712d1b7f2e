"""Text, tables and the progress line. Names from a model are shown as they are, never as markup."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from clusterjit._text.wording import count as count
from clusterjit._text.wording import duration as duration
from clusterjit._text.wording import printable as printable
from clusterjit.session import CompileProgress

if TYPE_CHECKING:
    import rich.console

# Where there is no terminal to fit, lines are wrapped to this.
PLAIN_WIDTH = 100


def _console(wrap: bool) -> rich.console.Console:
    import rich.console

    if not wrap:
        return rich.console.Console(width=1 << 20)
    return rich.console.Console(width=None if sys.stdout.isatty() else PLAIN_WIDTH)


def print_line(text: str) -> None:
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def print_table(headers: list[str], rows: Iterable[Iterable[object]], *, wrap: bool = True) -> None:
    """Prints nothing if there are no rows.

    A header that starts with ">" is aligned right. Cells stay on one line under a header that
    starts with "=", and without `wrap` all do, however long that makes the lines.
    """
    import rich.table
    import rich.text

    table = rich.table.Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(
            header.lstrip(">="),
            justify="right" if header.startswith(">") else "left",
            overflow="fold",
            no_wrap=header.startswith("="),
        )
    for row in rows:
        table.add_row(*(rich.text.Text(printable(str(cell))) for cell in row))
    if table.row_count:
        console = _console(wrap)
        with console.capture() as captured:
            console.print(table)
        text = "\n".join(line.rstrip() for line in captured.get().splitlines())
        print("\n" + text.encode(console.encoding, "backslashreplace").decode(console.encoding))


@contextlib.contextmanager
def compile_progress() -> Iterator[Callable[[CompileProgress], None] | None]:
    """Shows a spinner for each compile on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True)
    spinners = rich.progress.Progress(
        rich.progress.SpinnerColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    tasks: dict[tuple[str, bool], rich.progress.TaskID] = {}

    def show(progress: CompileProgress) -> None:
        key = (progress.cluster, progress.in_background)
        if key in tasks:
            spinners.remove_task(tasks.pop(key))
        if not progress.finished:
            size = count(progress.nodes, "node")
            tasks[key] = spinners.add_task(f"Compiling {progress.cluster} ({size})")

    with spinners:
        console.show_cursor()  # Ctrl-C ends the process at once, with no chance to restore it.
        yield show
