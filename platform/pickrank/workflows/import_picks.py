"""Putting a log's picks into the feedback store, so that its users have their histories."""

from contextlib import suppress

import numpy as np

from pickrank.data.lists import Lists
from pickrank.errors import InputError
from pickrank.feedback.events import Occasion, add_occasions
from pickrank.feedback.store import FeedbackStore
from pickrank.ingest.options import Data, Reading
from pickrank.ingest.reader import Reader
from pickrank.ranker import load_model
from pickrank.registry.names import check_name
from pickrank.schema.results import ImportResult
from pickrank.system.storage import scratch_folder

# A transaction is short, so that a running server's picks get their turn.
_LISTS_AT_A_TIME = 500


def import_picks(name: str, data: Data, reading: Reading) -> ImportResult:
    """Stores the picks that have a user and a time. The same log twice stores them once."""
    check_name(name)
    catalogue = None
    with suppress(InputError):  # Only a log of bare ids needs the champion.
        catalogue = load_model(name).catalogue
    store, users, picks, skipped = FeedbackStore(), set[str](), 0, 0
    with scratch_folder() as spill:
        # All is read first, so that a broken file stores nothing.
        for lists in Reader(reading, catalogue=catalogue).dataset(data, spill):
            has_pick = np.logical_or.reduceat(lists.picked, lists.starts)
            is_known = lists.groups.astype(bool) & ~np.isnan(lists.timestamps)
            occasions = _occasions(lists.where(has_pick & is_known))
            for start in range(0, len(occasions), _LISTS_AT_A_TIME):
                add_occasions(store, name, "imported", occasions[start : start + _LISTS_AT_A_TIME])
            users.update(each.group for each in occasions)
            picks += sum(len(each.items) for each in occasions)
            skipped += int((has_pick & ~is_known).sum())
    if not picks:
        raise InputError("no pick has both a `group` and a `timestamp`; name those with --column")
    return ImportResult(name=name, picks=picks, users=len(users), skipped=skipped)


def _occasions(lists: Lists) -> list[Occasion]:
    members = np.flatnonzero(lists.picked)
    rows = lists.list_of[members]
    ids = np.where(lists.has_own_ids[rows], lists.ids[members], np.array(None)).tolist()
    hashes = np.where(
        lists.is_retrieved[rows], np.array(None), lists.content_keys[members].astype(object)
    ).tolist()
    ends = rows.searchsorted(np.arange(len(lists) + 1)).tolist()
    return [
        Occasion(group, at, list(zip(ids[start:end], hashes[start:end], strict=True)))
        for group, at, start, end in zip(
            lists.groups, lists.timestamps.tolist(), ends, ends[1:], strict=False
        )
    ]
