"""Candidates that are only an id which nothing describes, as a few are in any real log."""

from dataclasses import replace

import numpy as np

from pickrank.data.columns import Marks
from pickrank.data.lists import Lists
from pickrank.data.packing import unknown_id
from pickrank.errors import InputError, quote
from pickrank.ingest.job import Job

_NAMED = 20
# If more of the candidates than this are unknown, the catalogue is probably the wrong one. An event
# log may lack more, since its items are described by separate events.
_TOLERATED_SHARE = 0.05
_TOLERATED_SHARE_OF_EVENTS = 0.5


class UnknownItems:
    """This leaves such candidates out of their lists, so that the rest of each still counts."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._ids: dict[str, None] = {}
        self.candidates = self._unknown = 0
        self._first_error = ""

    def without(self, lists: Lists, is_unknown: Marks) -> Lists:
        """Drops the marked candidates, and the lists that thereby lose their pick."""
        self.candidates += len(is_unknown)
        if not is_unknown.any():
            return lists
        self._unknown += int(is_unknown.sum())
        self._ids.update(dict.fromkeys(lists.ids[is_unknown]))
        first = is_unknown.argmax()
        place = f"{lists.places[lists.list_of[first]]}: candidates[{lists.positions[first]}]"
        self._first_error = (
            self._first_error or f"{place}: {unknown_id(lists.ids[first], self._job.catalogue)}"
        )

        def has_any(marks: Marks) -> Marks:
            return np.asarray(np.logical_or.reduceat(marks, lists.starts))

        # Without its pick, a list would say that nothing was picked.
        is_wanted = lists.labels > 0
        is_lost = ~has_any(~is_unknown) | (has_any(is_wanted) & ~has_any(is_wanted & ~is_unknown))
        self._job.problems.note_many("lost_pick", int(is_lost.sum()), lists.places[is_lost])
        is_known, lists = ~is_unknown[~is_lost[lists.list_of]], lists.where(~is_lost)
        lengths = np.bincount(lists.list_of[is_known], minlength=len(lists))
        return replace(lists, lengths=lengths).reordered(np.flatnonzero(is_known))

    def finish(self, is_event_log: bool) -> None:
        """Counts and names the unknown items. If they are too many, they are an error."""
        if not self._first_error:
            return
        named = ", ".join(map(quote, list(self._ids)[:_NAMED]))
        others = f" and {len(self._ids) - _NAMED:,} more" if len(self._ids) > _NAMED else ""
        self._job.problems.note_many("unknown_item", self._unknown, [f"the ids {named}{others}"])
        tolerated_share = _TOLERATED_SHARE_OF_EVENTS if is_event_log else _TOLERATED_SHARE
        if self._unknown > tolerated_share * self.candidates:
            share = f"{self._unknown:,} of the {self.candidates:,} candidates are unknown"
            self._job.problems.broken(InputError(f"{self._first_error}; {share}"), list(self._ids))
