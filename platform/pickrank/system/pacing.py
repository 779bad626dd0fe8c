"""What long work tells a server, so that it holds up no light request.

Code that may loop for long calls `pause_point`, or loops over `paced(...)`. Code that is about to
take long, or to wait, calls `before_slow_work`. Outside a server, all of these do nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# What the running work does between two slices. It may wait, or raise an error to end the work.
between_slices: ContextVar[Callable[[], None] | None] = ContextVar("between_slices", default=None)
# How many light requests the running work is for, or 0 if it may take as long as it likes.
light_requests: ContextVar[int] = ContextVar("light_requests", default=0)


class TooSlowError(Exception):
    """Work that was taken for light is not. The server then starts it again as heavy work."""


def before_slow_work() -> None:
    if light_requests.get():
        raise TooSlowError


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
