"""Progress messages and bars for people, on standard error.

Progress is shown only if the `pickrank` logger shows INFO.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from pickrank.credentials import redact_record

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 5

log = logging.getLogger("pickrank")
log.addFilter(redact_record)


def warn_of_bound(what: str, meaning: str) -> None:
    """Warns that a fit ended at the edge of its search range, so its best value may lie outside."""
    log.warning(f"The fit of {what} ended at its bound: {meaning}")


def log_step(line: str, stage: str, share_done: float) -> None:
    """Logs a step of a long stage. `TerminalHandler` draws such records as a bar."""
    log.info(line, extra={"stage": stage, "share_done": share_done})


def with_bar(steps: Sequence[T], description: str) -> Iterable[T]:
    """Wraps the steps in a progress bar, if there are several and progress is being shown."""
    if len(steps) < 2 or not log.isEnabledFor(logging.INFO):
        return steps
    console = Console(stderr=True)
    if console.is_terminal:
        return track(steps, description, console=console)
    # A bar is drawn only on a terminal, so a pipe or a log file gets lines.
    log.info(description)
    return with_lines(steps, lambda done: f"{description}: {done / len(steps):.0%}")


def with_lines(
    steps: Iterable[T], describe: Callable[[int], str], size: Callable[[T], int] = lambda _: 1
) -> Iterator[T]:
    """Passes the steps through. Every few seconds it logs a line about how much is done."""
    shown_at, done = time.monotonic(), 0
    for step in steps:
        if time.monotonic() - shown_at > SECONDS_BETWEEN_LINES:
            log.info(describe(done))
            shown_at = time.monotonic()
        done += size(step)
        yield step
