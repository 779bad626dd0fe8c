"""Writing impressions behind the replies, so that ranking never waits for the database."""

import hashlib
import json
import math
import threading
import time
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from pickrank.data.contents import Contents
from pickrank.data.lists import Lists
from pickrank.encoders.pretrained import EncoderPin
from pickrank.errors import PickrankError
from pickrank.feedback.store import CONTENT_REFRESH_SECONDS, FeedbackStore
from pickrank.model.answering import Answer
from pickrank.schema.requests import time_of
from pickrank.system.progress import log

_FLUSH_SECONDS = 0.1
_RETRY_SECONDS = 1
_ROWS_PER_WRITE = 500
# While the store is down, this much waits. Later impressions are lost, and counted.
_MAX_WAITING_BYTES = 2**28
_BYTES_PER_RESULT = 1_000
# After an outage, another replica may take this much longer to catch up.
_CATCH_UP_SECONDS = 30
_LAG_SECONDS = 2
_MAX_KNOWN_CONTENTS = 200_000


class Impression(NamedTuple):
    prepared: Lists
    answer: Answer
    encoder: EncoderPin | None

    @property
    def size(self) -> int:
        """In bytes, roughly."""
        size = _BYTES_PER_RESULT * len(self.answer.order)
        for side in (self.prepared.queries, self.prepared.items):
            sources = (image.source for image in side.images if image)
            size += side.vectors.nbytes + sum(map(len, filter(None, [*side.texts, *sources])))
        return size


class Recorder:
    def __init__(self, store: FeedbackStore) -> None:
        self.store = store
        self._is_down = False
        self._failed_at, self._empty_at = -math.inf, time.monotonic()
        self._waiting: deque[tuple[Impression, int]] = deque()
        self._added = self._written = 0
        self._known: set[str] = set()
        self._known_since = time.time()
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
        """False if there was no room for it. Call it from one thread."""
        if self._added - self._written > _MAX_WAITING_BYTES:
            return False
        self._added += (size := impression.size)
        self._waiting.append((impression, size))
        return True

    def close(self) -> int:
        """Returns how many impressions could not be written."""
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
        now = time.time()
        if (
            now - self._known_since > CONTENT_REFRESH_SECONDS
            or len(self._known) > _MAX_KNOWN_CONTENTS
        ):
            self._known, self._known_since = set(), now
        new: dict[str, dict[str, Any]] = {}

        def keys_of(contents: Contents, model: str) -> list[str]:
            keys = []
            for text, image, vector in zip(
                contents.texts, contents.images, contents.vectors, strict=True
            ):
                described = text, image and image.digest
                named = ascii((model, described)).encode()
                key = hashlib.sha256(vector.tobytes() + named).hexdigest()[:32]
                if key not in self._known:
                    row = {"description": json.dumps(described), "vector": vector.tobytes()}
                    new[key] = row | {"key": key, "model": model, "last_shown_at": now}
                keys.append(key)
            return keys

        rows = []
        for lists, (reply, order, propensities, shown_share), encoder in (
            self._waiting[n][0] for n in range(count)
        ):
            items, scores = keys_of(lists.items, reply.model.name), lists.base_scores[order]
            request = {
                "group": lists.groups[0],
                "encoder": encoder,
                "query": keys_of(lists.queries, reply.model.name)[0],
                # All candidates, in the order of the reply. Only the first `shown` were returned.
                "shown": len(reply.results),
                "shown_share": shown_share,
                "ids": lists.ids[order].tolist(),
                "items": [items[row] for row in lists.item_of[order].tolist()],
                "base_scores": None if np.isnan(scores).all() else scores.tolist(),
                "propensities": propensities,
            }
            row = {"request_id": reply.request_id, "shown_at": time_of(reply.request_id)}
            row |= {"model": reply.model.name, "version": reply.model.version}
            rows.append(row | {"request": to_json(request, inf_nan_mode="null").decode()})
        self.store.add_impressions(rows, list(new.values()))
        self._known.update(new)
        self._written += sum(self._waiting.popleft()[1] for _ in range(count))
