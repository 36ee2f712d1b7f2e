"""The timed search's progress bar."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def bar(title: str) -> Iterator[Callable[[float], None]]:
    """Shows the share that is done on standard error, if that is a terminal or a notebook."""
    is_watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    if not is_watched or importlib.util.find_spec("rich") is None:
        yield lambda done: None
        return
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True)
    bars = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        console=console,
        auto_refresh=False,  # Its thread would disturb the timing.
        transient=True,
        redirect_stdout=False,
    )
    with bars:
        console.show_cursor()  # Ctrl-C ends a command at once, with no chance to restore it.
        task = bars.add_task(title, total=1, visible=False)
        yield lambda done: bars.update(task, completed=done, visible=True, refresh=True)
