"""Each list's history, taken from the log: what its group picked at strictly earlier times."""

import numpy as np

from pickrank.data.columns import Indices, Marks, distinct_rows, members_of
from pickrank.data.dataset import Dataset, Shard
from pickrank.data.hashing import Hashes, id_hashes
from pickrank.data.holding import rewritten
from pickrank.data.item_lists import HISTORIES, HISTORY_LENGTH, ItemLists, NamedItems, entry_json
from pickrank.data.lists import AnyLists, Lists
from pickrank.data.mapping import map_shards
from pickrank.system.storage import Location

_OCCASION = np.dtype([("group", np.uint64), ("time", np.float64)])


def with_histories(dataset: Dataset, spill: Location, earlier: Dataset | None = None) -> Dataset:
    """Fills in the history of each list that has a group and a time, and gives none of its own."""
    picks = _PicksByGroup([*dataset.shards, *(earlier.shards if earlier else ())])
    if not picks.has_returning_group:
        return dataset
    return rewritten(dataset, picks.with_histories, spill)


def without_histories(lists: AnyLists, marks: Marks) -> AnyLists:
    """Returns the lists, with no history in those that are marked."""
    if not marks.any():
        return lists
    both = HISTORIES.joined([lists.histories, HISTORIES.filled(1, None)])
    return lists.with_columns(histories=both[np.where(marks, len(lists), np.arange(len(lists)))])


class _PicksByGroup:
    """All the picks of a log, sorted by group and then by time. Each takes 24 bytes."""

    def __init__(self, shards: list[Shard]) -> None:
        occasions, picks, groups = zip(*map_shards(_picks_of, shards), strict=True)
        joined, items = np.concatenate(occasions), NamedItems.joined(picks)
        firsts, item_of = distinct_rows(items.ids, items.hashes)
        self._items = items = items[firsts]
        # The entry breaks a tie in time, as in the feedback store, whatever the log's order.
        entries = list(map(entry_json, items.ids, items.hashes.tolist()))
        ranks = np.argsort(sorted(range(len(entries)), key=entries.__getitem__))
        order = np.lexsort((ranks[item_of], joined["time"], joined["group"]))
        self._occasions, self._item_of = joined[order], item_of[order]
        self.has_returning_group = len(np.unique(np.concatenate(groups))) < sum(map(len, groups))

    def with_histories(self, lists: Lists) -> Lists:
        rows, own = _occasions(lists)
        is_wanted = ~lists.histories.is_given[rows]
        rows, own = rows[is_wanted], own[is_wanted]
        ends = self._occasions.searchsorted(own)
        starts = np.ascontiguousarray(self._occasions["group"]).searchsorted(own["group"])
        starts = np.maximum(starts, ends - HISTORY_LENGTH)
        found = ItemLists.using(
            ends - starts, self._item_of[members_of(starts, ends - starts)], self._items
        )
        places = np.arange(len(lists))
        places[rows] = len(lists) + np.arange(len(rows))
        return lists.with_columns(histories=HISTORIES.joined([lists.histories, found])[places])


def _picks_of(lists: Lists) -> tuple[np.ndarray, NamedItems, Hashes]:
    """Returns each pick's group and time, its item, and each list's group."""
    rows, own = _occasions(lists)
    members = np.flatnonzero(lists.picked & np.isin(lists.list_of, rows))
    ids = lists.ids[members]
    ids[~lists.has_own_ids[lists.list_of[members]]] = None
    items = NamedItems.from_columns(ids=ids, hashes=lists.items[lists.item_of[members]].keys())
    return own[rows.searchsorted(lists.list_of[members])], items, own["group"]


def _occasions(lists: Lists) -> tuple[Indices, np.ndarray]:
    """Returns the rows of the lists that have a group and a time, and those two for each."""
    rows = np.flatnonzero(lists.groups.astype(bool) & ~np.isnan(lists.timestamps))
    occasions = np.empty(len(rows), _OCCASION)
    occasions["group"] = id_hashes(lists.groups[rows])
    occasions["time"] = lists.timestamps[rows]
    return rows, occasions
