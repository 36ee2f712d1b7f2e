"""The timed search: its stored times and its progress bar."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from clusterjit import _log, _native
from clusterjit.errors import InputError


@contextlib.contextmanager
def _progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """On standard error, if that is a terminal or a notebook."""
    shows = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    try:
        import rich.console
        import rich.progress
    except ImportError:
        shows = False
    if not shows:
        yield lambda done: None
        return
    console = rich.console.Console(stderr=True)
    bar = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        console=console,
        auto_refresh=False,  # Its thread would disturb the timing.
        transient=True,
        redirect_stdout=False,
    )
    with bar:
        console.show_cursor()
        task = bar.add_task(title, total=1)
        yield lambda done: bar.update(task, completed=done, refresh=True)


def candidate_times(
    einsum: _native.Einsum, equation: str, options: _native.Options
) -> tuple[float, ...]:
    """From the persistent cache, or else measured and stored there."""
    record = _native.EinsumRecord(einsum, options)
    if (stored := _native.load_plan(options, record.name())) is not None:
        try:
            return record.read(stored)
        except InputError as error:
            _log.warn(f"the stored plan {record.name()} is timed again: {error}")
    with _progress_bar(f"Timing {einsum.count()} plans for {equation}") as progress:
        seconds = einsum.time(options, progress)
    _native.store_plan(options, record.name(), record.write(seconds))
    return seconds
