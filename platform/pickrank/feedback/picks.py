"""Commits picks to the feedback store, so that a store which hangs holds up nothing else."""

import asyncio
import re
import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from pickrank.feedback.events import Occasion, add_occasions
from pickrank.feedback.recorder import Recorder
from pickrank.feedback.store import StoreDownError, UnknownRequestError
from pickrank.feedback.time_limit import TimeLimit
from pickrank.schema.replies import time_of

# How long another replica may take to write an impression.
_WRITE_BEHIND_SECONDS = 3
_STORE_SECONDS = 3


class PickWriter:
    """A replica's writer of picks, which works on threads of its own and under a time limit."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._time_limit = TimeLimit(_STORE_SECONDS)

    async def write(
        self, request_id: str, chosen: Sequence[str] | None, replace: bool = False, **more: Any
    ) -> tuple[str, str]:
        """Stores a pick, and waits briefly for its impression if that is not in the store yet.

        The pick is committed when this returns. After a StoreDownError it is not stored later.
        """
        if not re.fullmatch(r"[0-9a-f]{32}", request_id):
            raise UnknownRequestError(request_id)
        deadline = min(time_of(request_id), time.time()) + _WRITE_BEHIND_SECONDS
        while True:
            is_last_try = time.time() > deadline
            may_be_behind = self._recorder.may_be_behind
            try:
                return await self._try(request_id, chosen, replace, more)
            except StoreDownError:
                self._recorder.note_failure()
                raise
            except UnknownRequestError:
                if is_last_try and may_be_behind:
                    raise StoreDownError("the feedback store is catching up") from None
                if is_last_try:
                    raise
            await asyncio.sleep(0.05)

    async def write_elsewhere(self, model: str, kind: str, occasion: Occasion) -> None:
        try:
            await self._time_limit.run(add_occasions, self._recorder.store, model, kind, [occasion])
        except TimeoutError:
            cure = "send the pick again, with a `timestamp`"
            raise StoreDownError(f"the feedback store does not answer; {cure}") from None

    def close(self) -> None:
        self._time_limit.close()

    async def _try(
        self, request_id: str, chosen: Sequence[str] | None, replace: bool, more: dict[str, Any]
    ) -> tuple[str, str]:
        # Whoever takes it first decides: the store's thread to commit, or this one to give up.
        take = partial(threading.Lock().acquire, blocking=False)
        add = partial(self._recorder.store.add_picks, **more)
        try:
            return await self._time_limit.run(add, request_id, chosen, replace, take, call_off=take)
        except TimeoutError:
            raise StoreDownError(
                "the feedback store does not answer; send the pick again"
            ) from None
