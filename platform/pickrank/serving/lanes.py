"""The two lanes in which a replica works, so that no request holds up the rest.

Light work runs on the event loop itself, where it needs no thread and no lock, and all that has
arrived meanwhile runs as one batch. Heavy work runs in threads, which stop between two slices
while a batch is running; see `system/pacing.py`.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import Context
from typing import Any, Generic, TypeVar

from pickrank.errors import PickrankError
from pickrank.system.pacing import LIGHT_SECONDS, between_slices, light_seconds

Job = TypeVar("Job")
Result = TypeVar("Result")

OVERLOADED = "the server is overloaded; try again, add replicas, or raise PICKRANK_MAX_REQUESTS"
_BATCH = 16
# A batch may spend on new texts what this many light requests may.
_MOST_ALLOWANCES = 3
# Under light traffic that never stops, heavy work waits and runs in turns of these lengths.
_WAIT_SECONDS, _TURN_SECONDS = 0.02, 0.004


class HeavyLane:
    """Runs work in threads, and ends it at its next slice if nobody waits for it any more."""

    def __init__(self, most: int) -> None:
        self._most, self._taken = most, 0
        self._threads = ThreadPoolExecutor(most)
        self.may_run = threading.Event()
        self.may_run.set()

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        if self._taken >= self._most:
            raise PickrankError(OVERLOADED)
        is_wanted, turn_ends = True, 0.0

        def pause() -> None:
            nonlocal turn_ends
            if not is_wanted:
                raise CancelledError
            must_wait = not self.may_run.is_set() and time.monotonic() > turn_ends
            if must_wait and not self.may_run.wait(_WAIT_SECONDS):
                turn_ends = time.monotonic() + _TURN_SECONDS

        (context := Context()).run(between_slices.set, pause)
        self._taken += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(context.run, work, *arguments))
        finally:
            is_wanted = False
            self._taken -= 1

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class LightLane(Generic[Job, Result]):
    """Gives the waiting jobs of one kind to `work` together. It never waits for a batch to fill."""

    def __init__(self, work: Callable[[Sequence[Job]], Sequence[Result]], heavy: HeavyLane) -> None:
        self._work, self._heavy = work, heavy
        self._waiting: list[tuple[Hashable, Job, asyncio.Future[Result]]] = []

    def run(self, kind: Hashable, job: Job) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._run_some, context=Context())
        self._waiting.append((kind, job, future := loop.create_future()))
        return future

    def _run_some(self) -> None:
        """Runs one batch, and leaves the rest until the loop has read and written again."""
        some, self._waiting = self._waiting[:_BATCH], self._waiting[_BATCH:]
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._run_some)
        by_kind: dict[Hashable, dict[asyncio.Future[Result], Job]] = {}
        for kind, job, future in some:
            if not future.cancelled():
                by_kind.setdefault(kind, {})[future] = job
        self._heavy.may_run.clear()
        try:
            for jobs in by_kind.values():
                self._run_together(jobs)
        finally:
            self._heavy.may_run.set()

    def _run_together(self, jobs: dict[asyncio.Future[Result], Job]) -> None:
        light_seconds.set(LIGHT_SECONDS * min(len(jobs), _MOST_ALLOWANCES))
        try:
            results = self._work(list(jobs.values()))
        except Exception as error:
            if len(jobs) == 1:
                next(iter(jobs)).set_exception(error)
                return
            # Only the job that is at fault may fail.
            pairs = list(jobs.items())
            for half in (pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]):
                self._run_together(dict(half))
        else:
            for future, result in zip(jobs, results, strict=True):
                future.set_result(result)
