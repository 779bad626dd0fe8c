"""Writing impressions behind the replies, so that ranking never waits for the database."""

import json
import math
import threading
import time
from collections import deque
from typing import Any

from pickrank.data.contents import Contents
from pickrank.errors import PickrankError
from pickrank.feedback.impression import Impression, content_rows
from pickrank.feedback.store import CONTENT_REFRESH_SECONDS, FeedbackStore
from pickrank.system.progress import log

_FLUSH_SECONDS = 0.1
_RETRY_SECONDS = 1
_ROWS_PER_WRITE = 500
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
        self._is_closed = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)
        self._writer.start()

    @property
    def may_be_behind(self) -> bool:
        """Whether impressions that are some seconds old may be missing from the store."""
        now = time.monotonic()
        return now - self._failed_at < _CATCH_UP_SECONDS or now - self._empty_at > _LAG_SECONDS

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
        """Writes what waits, and returns how many impressions could not be written."""
        self._is_closed.set()
        self._writer.join(timeout=10)
        if lost := len(self._waiting):
            log.error(f"{lost:,} impressions are lost, because the feedback store is down")
        return lost

    def _write_until_closed(self) -> None:
        while True:
            was_closed = self._is_closed.wait(_RETRY_SECONDS if self._is_down else _FLUSH_SECONDS)
            try:
                while self._waiting:
                    self._write(min(len(self._waiting), _ROWS_PER_WRITE))
                self._is_down, self._empty_at = False, time.monotonic()
            except (PickrankError, OSError) as error:
                if not self._is_down:
                    log.warning(f"Impressions wait in memory: {error}")
                self._is_down = True
                self.note_failure()
            if was_closed:
                return

    def _write(self, count: int) -> None:
        """Writes that many of the oldest impressions, and their new contents, all or none."""
        now = time.time()
        is_due = now - self._known_since > CONTENT_REFRESH_SECONDS
        forgot_at, self._forgot_at = self._forgot_at, self.store.last_forgetting()
        if is_due or len(self._known) > _MAX_KNOWN_CONTENTS or forgot_at != self._forgot_at:
            self._known, self._known_since = set(), now
        new: dict[str, dict[str, Any]] = {}

        def keys_of(contents: Contents, model: str) -> list[str]:
            keys = []
            for key, description, vector in content_rows(contents, model):
                keys.append(key)
                if key not in self._known:
                    row = {"description": json.dumps(description), "vector": vector}
                    new[key] = row | {"key": key, "model": model, "last_shown_at": now}
            return keys

        rows, promised = [], []
        for index in range(count):
            impression, _ = self._waiting[index]
            lists, model = impression.lists, impression.model.name
            rows.append(impression.row(keys_of(lists.queries, model), keys_of(lists.items, model)))
            promised.append(impression.promised)
        self.store.add_impressions(rows, list(new.values()), promised)
        self._known.update(new)
        for _ in range(count):
            _, size = self._waiting.popleft()
            self._written += size
