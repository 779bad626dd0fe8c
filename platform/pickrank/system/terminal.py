"""The log on standard error, with training's steps as a bar."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from pickrank.system.progress import SECONDS_BETWEEN_LINES, log


@contextmanager
def progress_by_default() -> Iterator[bool]:
    """Shows progress, unless the program has set up logging itself. Gives whether it does."""
    if log.hasHandlers() or log.level:
        yield False
        return
    log.addHandler(handler := TerminalHandler())
    log.setLevel(logging.INFO)
    try:
        yield True
    finally:
        handler.end_bar()
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)


class TerminalHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """A pipe or a file cannot show a bar, and gets each stage's first step and a few more."""

    def __init__(self) -> None:
        super().__init__(sys.stderr)
        self._console = Console(stderr=True)
        self._bar: Progress | None = None
        self._stage, self._shown_at = "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if not (stage := getattr(record, "stage", None)):
            self.end_bar()
            super().emit(record)
        elif self._console.is_terminal:
            self._draw(record.getMessage(), vars(record)["share_done"])
        else:
            is_due = time.monotonic() - self._shown_at > SECONDS_BETWEEN_LINES
            # Ray's workers report seldom enough already.
            if is_due or stage != self._stage or getattr(record, "is_forwarded", False):
                self._stage, self._shown_at = stage, time.monotonic()
                super().emit(record)

    def end_bar(self) -> None:
        """Takes the bar away, and gives the terminal its cursor back."""
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _draw(self, line: str, share_done: float) -> None:
        if not self._bar:
            columns = BarColumn(), TextColumn("{task.description}")
            self._bar = Progress(
                *columns, console=self._console, transient=True, auto_refresh=False
            )
            self._bar.add_task("", total=1)
            self._bar.start()
        task = self._bar.task_ids[0]
        self._bar.update(task, description=line, completed=share_done, refresh=True)
