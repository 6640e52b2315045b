"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dclust.cli.statuses import exit_status_of
from dclust.errors import explain
from dclust.report.wording import printable
from dclust.service.monitor.display import Display
from dclust.service.store.record import Progress, now


class _Lines(Display):
    def give_up(self, error: Exception) -> None:
        """End the process, which nothing else would do while its main thread is stuck."""
        print(f"Error: {printable(explain(error))}", file=sys.stderr, flush=True)
        os._exit(exit_status_of(error))

    def log(self, line: str) -> None:
        print(f"{now():%Y-%m-%dT%H:%M:%SZ} {printable(line)}", file=sys.stderr, flush=True)


class _Bar(_Lines):
    def __init__(self, bar: Any) -> None:
        self.bar, self.task = bar, bar.add_task("starting", total=None)

    def log(self, line: str) -> None:
        if line.startswith(("Warning", "Resuming")):  # the bar and the summary show the rest
            self.bar.console.print(printable(line), markup=False, highlight=False, emoji=False)

    def progress(self, progress: Progress) -> None:
        # A bar that reached its total would stop its clock.
        total = max(progress.total, 1) + 1e-9
        self.bar.update(self.task, description=progress.stage, completed=progress.done, total=total)


@contextmanager
def progress_display() -> Iterator[Display]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import progress
    from rich.console import Console

    parts = (
        progress.SpinnerColumn(),
        progress.TimeElapsedColumn(),
        progress.BarColumn(24),
        "{task.description}",
    )
    with progress.Progress(
        *parts, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        yield _Bar(bar)
