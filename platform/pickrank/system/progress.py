"""Progress messages and bars for people, on standard error.

Progress is shown only if the `pickrank` logger shows INFO.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

log = logging.getLogger("pickrank")


def warn_of_bound(what: str, meaning: str) -> None:
    """Warns that a fit ended at the edge of its search range, so its best value may lie outside."""
    log.warning(f"The fit of {what} ended at its bound: {meaning}")


def with_bar(steps: Sequence[T], description: str) -> Iterable[T]:
    """Wraps the steps in a progress bar, if there are several and progress is being shown."""
    if len(steps) < 2 or not log.isEnabledFor(logging.INFO):
        return steps
    return track(steps, description, console=Console(stderr=True))
