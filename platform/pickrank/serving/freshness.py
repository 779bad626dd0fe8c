"""Keeping a replica's versions up to date with the store's live items and picks."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from pickrank.feedback.events import live_picks, summary_of_events
from pickrank.feedback.live_items import changed_items, summary_of_changes
from pickrank.feedback.store import FeedbackStore
from pickrank.model.item_changes import with_changes
from pickrank.model.model import Model

# Counting the picks again takes about this share of a replica's time, and is done this often.
_SHARE, _SOONEST_SECONDS, _LATEST_SECONDS = 0.03, 2, 40


@dataclass
class Fresh:
    """One version as it was loaded, and as it now serves."""

    loaded: Model
    store: FeedbackStore | None
    serving: Model = field(init=False)

    def __post_init__(self) -> None:
        self.serving = self._with_items = self.loaded
        self._items: tuple[Any, ...] = (0, None, None)
        self._picks: tuple[Any, ...] = (0, None, None)
        self._picks_due, self._lock = 0.0, threading.Lock()

    def refresh(self) -> None:
        """Takes in what has changed. Requests go on meanwhile, with the model as it was."""
        if not (store := self.store):
            return
        with self._lock:
            name, start = self.loaded.identity.name, time.monotonic()
            model, items = self._with_items, summary_of_changes(store, name)
            if has_changed := items != self._items:
                model = with_changes(self.loaded, changed_items(store, name))
                model.warm_retrieval()
            elif start < self._picks_due:
                return
            picks = summary_of_events(store, name) if model.counts_picks else self._picks
            if has_changed or picks != self._picks:
                newer = live_picks(store, name, model.manifest.fitted_until)
                serving = model.with_picks(newer)
                serving.warm_retrieval()
                self.serving = serving
            self._with_items, self._items, self._picks = model, items, picks
            pause = (time.monotonic() - start) / _SHARE
            self._picks_due = start + min(max(pause, _SOONEST_SECONDS), _LATEST_SECONDS)
