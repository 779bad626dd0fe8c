"""Writing impressions behind the replies, so that ranking never waits for the database."""

import json
import math
import threading
import time
from collections import deque
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any

from pickrank.data.contents import Contents
from pickrank.errors import PickrankError, first_line
from pickrank.feedback.impression import Impression, content_rows
from pickrank.feedback.kept_impressions import KeptImpressions, Rows
from pickrank.feedback.store import CONTENT_REFRESH_SECONDS, FeedbackStore
from pickrank.system.progress import log

_FLUSH_SECONDS = 0.1
_RETRY_SECONDS = 1
_CLOSE_SECONDS = 5
# How often it looks for the impressions that another replica has kept.
_LOOK_SECONDS = 30
_ROWS_PER_WRITE = 500
_MOST_TRIES = 3
# While the store is down, this much waits. Later impressions are lost, and counted.
_MAX_WAITING_BYTES = 2**28
# After an outage, another replica may take this much longer to catch up.
_CATCH_UP_SECONDS = 30
_LAG_SECONDS = 2
_MAX_KNOWN_CONTENTS = 200_000


class Recorder:
    """Queues impressions in memory, and writes them in batches from a thread of its own."""

    def __init__(self, store: FeedbackStore) -> None:
        self.store = store
        self._is_down = False
        self._failed_at, self._empty_at = -math.inf, time.monotonic()
        self._waiting: deque[tuple[Impression, int]] = deque()
        # The bytes that were ever queued, and those that were written. One thread adds to each.
        self._added = self._written = 0
        # The keys of contents that the store is known to have.
        self._known: set[str] = set()
        self._known_since = time.time()
        self._forgot_at: float | None = None
        # After an unexpected error: how many to write singly, and how often the first has failed.
        self._suspects = self._tries = self._dropped = 0
        self._kept, self._has_kept, self._look_at = KeptImpressions(), False, -math.inf
        with suppress(PickrankError, OSError):
            self._has_kept = bool(self._kept.files())
        self._is_closed = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)
        self._writer.start()

    @property
    def may_be_behind(self) -> bool:
        """Whether impressions that are some seconds old may be missing from the store."""
        now = time.monotonic()
        is_late = now - self._failed_at < _CATCH_UP_SECONDS or now - self._empty_at > _LAG_SECONDS
        return is_late or self._has_kept

    def note_failure(self) -> None:
        self._failed_at = time.monotonic()

    def record(self, impression: Impression) -> bool:
        """Queues an impression, or returns False if there is no room. Call it from one thread."""
        if self._added - self._written > _MAX_WAITING_BYTES:
            return False
        size = impression.size
        self._added += size
        self._waiting.append((impression, size))
        return True

    def close(self) -> int:
        """Writes what waits to the store, or else keeps it. Returns how many are lost."""
        self._is_closed.set()
        self._writer.join(timeout=_CLOSE_SECONDS)
        waiting, lost = [impression for impression, _ in self._waiting.copy()], self._dropped
        for start in range(0, len(waiting), _ROWS_PER_WRITE):
            batch = waiting[start : start + _ROWS_PER_WRITE]
            try:
                self._kept.keep(_rows(batch, known=()))
            except Exception as error:
                lost += len(batch)
                log.error(f"{len(batch):,} impressions are lost: {first_line(error)}")
        if kept := len(waiting) + self._dropped - lost:
            log.warning(f"{kept:,} impressions wait in {self._kept.folder} for the next server")
        return lost

    def _write_until_closed(self) -> None:
        while True:
            was_closed = self._is_closed.wait(_RETRY_SECONDS if self._is_down else _FLUSH_SECONDS)
            try:
                while self._waiting:
                    self._write_oldest()
                self._is_down, self._empty_at = False, time.monotonic()
            except Exception as error:
                if not self._is_down:
                    log.warning(f"Impressions wait in memory: {first_line(error)}")
                self._is_down = True
                self.note_failure()
            if not self._is_down and time.monotonic() > self._look_at:
                self._take_kept()
            if was_closed:
                return

    def _take_kept(self) -> None:
        """Writes what a stopped server has left in the storage."""
        try:
            self._kept.move_to(self.store)
            self._has_kept = False
        except Exception as error:
            log.debug(f"Kept impressions go on waiting: {first_line(error)}")
        self._look_at = time.monotonic() + (_RETRY_SECONDS if self._has_kept else _LOOK_SECONDS)

    def _write_oldest(self) -> None:
        """Writes a batch. After an unexpected error it goes one by one, to find what causes it."""
        count = min(len(self._waiting), 1 if self._suspects else _ROWS_PER_WRITE)
        try:
            self._write([self._waiting[index][0] for index in range(count)])
        except (PickrankError, OSError):
            raise
        except Exception as error:
            self._suspects, self._tries = self._suspects or count, self._tries + 1
            if self._tries < _MOST_TRIES:
                raise
            # Its message could quote a user's text.
            log.error(f"An impression is lost, as it cannot be written ({type(error).__name__})")
            self._dropped += count
        self._suspects, self._tries = max(self._suspects - count, 0), 0
        for _ in range(count):
            _, size = self._waiting.popleft()
            self._written += size

    def _write(self, batch: Sequence[Impression]) -> None:
        """Writes the impressions and their new contents, all or none."""
        now = time.time()
        is_due = now - self._known_since > CONTENT_REFRESH_SECONDS
        forgot_at, self._forgot_at = self._forgot_at, self.store.last_forgetting()
        if is_due or len(self._known) > _MAX_KNOWN_CONTENTS or forgot_at != self._forgot_at:
            self._known, self._known_since = set(), now
        self._known.update(self.store.add_impressions(*_rows(batch, self._known)))


def _rows(batch: Sequence[Impression], known: Container[str]) -> Rows:
    """Returns the impressions' rows, without the contents whose keys are `known`."""
    now = time.time()
    new: dict[str, dict[str, Any]] = {}

    def keys_of(contents: Contents, model: str) -> list[str]:
        keys = []
        for key, description, vector in content_rows(contents, model):
            keys.append(key)
            if key not in known:
                row = {"description": json.dumps(description), "vector": vector}
                new[key] = row | {"key": key, "model": model, "last_shown_at": now}
        return keys

    rows = []
    for impression in batch:
        lists, model = impression.lists, impression.model.name
        rows.append(impression.row(keys_of(lists.queries, model), keys_of(lists.items, model)))
    return Rows(rows, list(new.values()), [impression.promised for impression in batch])
