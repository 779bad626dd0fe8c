"""Calls to the feedback store under a time limit, so that a store which hangs holds up nothing."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class TimeLimit:
    """Runs calls on threads of its own. While one is overdue, others fail at once."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._threads = ThreadPoolExecutor(4)
        self._overdue: Future[Any] | None = None

    async def run(
        self, work: Callable[..., T], *arguments: Any, call_off: Callable[[], bool] = lambda: True
    ) -> T:
        """Returns what the work returns, or raises TimeoutError.

        At the limit, `call_off` is asked to stop the work. If it cannot, the work is awaited.
        """
        # Each call that waited would take one of the replica's places from a ranking.
        if self._overdue and not self._overdue.done():
            raise TimeoutError
        call = self._threads.submit(work, *arguments)
        try:
            return await asyncio.wait_for(asyncio.wrap_future(call), self._seconds)
        except TimeoutError:
            if call.running():
                self._overdue = call
            if call_off():
                raise
        return await asyncio.wrap_future(call)

    def close(self) -> None:
        self._threads.shutdown(wait=False)
