"""Progress for people, on standard error. Silent unless the `pickrank` logger shows INFO."""

import logging
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

log = logging.getLogger("pickrank")


def warn_of_bound(what: str, meaning: str) -> None:
    """For a fit whose best value may lie outside the range that it searches."""
    log.warning(f"The fit of {what} ended at its bound: {meaning}")


def with_bar(steps: Sequence[T], description: str) -> Iterable[T]:
    if len(steps) < 2 or not log.isEnabledFor(logging.INFO):
        return steps
    return track(steps, description, console=Console(stderr=True))
