"""What long work tells a server, so that it holds up no light request.

Code that may loop for long calls `pause_point`, or loops over `paced(...)`. Code that is about to
take some time, or to wait, calls `expect`. Outside a server, all of these do nothing.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# What a light request may spend on new texts and the like, beside its ranking.
LIGHT_SECONDS = 0.025

# What the running work does between two slices. It may wait, or raise an error to end the work.
between_slices: ContextVar[Callable[[], None] | None] = ContextVar("between_slices", default=None)
# About how long the running work may still take, if it is light. Heavy work has None.
light_seconds: ContextVar[float | None] = ContextVar("light_seconds", default=None)


class TooSlowError(Exception):
    """Work that was taken for light is not. The server then starts it again as heavy work."""


def expect(seconds: float = math.inf) -> None:
    """Says about how long the next step takes. One that may wait for something gives no time."""
    if (left := light_seconds.get()) is not None:
        if seconds > left:
            raise TooSlowError
        light_seconds.set(left - seconds)


def pause_point() -> None:
    """Marks the end of a slice. No lock may be held, since the work may wait here."""
    if pause := between_slices.get():
        pause()


def paced(steps: Iterable[T]) -> Iterable[T]:
    """Passes the steps through, with a pause point before each."""
    pause = between_slices.get()
    return _pausing(steps, pause) if pause else steps


def runs_within(values: Sequence[T], size: Callable[[T], int], most: int) -> Iterator[Sequence[T]]:
    """Cuts the values into runs whose sizes sum to `most` or less. A larger value goes alone."""
    start = total = 0
    for end, own in enumerate(map(size, values)):
        if total and total + own > most:
            yield values[start:end]
            start, total = end, 0
        total += own
    yield values[start:]


def _pausing(steps: Iterable[T], pause: Callable[[], None]) -> Iterator[T]:
    for step in steps:
        pause()
        yield step
