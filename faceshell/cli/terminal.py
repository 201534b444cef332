"""Progress and verdicts, as a terminal shows them."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as ProgressBar
from rich.table import Table

from faceshell.events import Event, Progress, Stage
from faceshell.report import Summary


@contextlib.contextmanager
def progress_bar(stop: threading.Event | None = None) -> Iterator[Callable[[Event[Any]], None]]:
    """A bar that shows events. Once there is a result to keep, Ctrl-C sets `stop`."""

    def interrupt(*_: object) -> None:
        if stop is not None:
            stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C gives up

    def show(event: Event[Any]) -> None:
        if isinstance(event, Stage):
            bar.update(task, description=event.title, detail="")
        elif isinstance(event, Progress):
            if stop is not None and not stop.is_set() and event.best is not None:
                signal.signal(signal.SIGINT, interrupt)
            bar.update(task, description="Training", completed=event.fraction, detail=event.describe())

    # On standard output, since standard error is muted for a moment whenever MediaPipe runs.
    columns = (TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[detail]}"))
    with ProgressBar(*columns, transient=True, disable=not sys.stdout.isatty()) as bar:
        task = bar.add_task("", total=1, detail="")
        yield show


def print_summary(summary: Summary, *written: Path | None) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
    console.print(summary.headline, style="bold")
    for table in summary.tables:
        grid = Table(*table.header, title=table.title, title_justify="left", box=None, padding=(0, 2, 0, 0))
        for row in table.rows:
            grid.add_row(*(f"{cell.text} ({cell.note})" if cell.note else cell.text for cell in row))
        console.line()
        console.print(grid)
    console.line()
    for line in [*summary.paragraphs, *(f"Wrote {path}" for path in written if path)]:
        console.print(line, soft_wrap=True)
