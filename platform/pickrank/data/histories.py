"""Each list's history, taken from the log: what its group picked at strictly earlier times."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pickrank.data.columns import Indices, is_none, objects
from pickrank.data.dataset import Dataset
from pickrank.data.hashing import stable_hashes
from pickrank.data.history_entries import HISTORY_LENGTH, entry_json, history_json
from pickrank.data.holding import hold_shards
from pickrank.data.lists import Lists
from pickrank.system.storage import Location

_OCCASION = np.dtype([("group", np.uint64), ("time", np.float64)])


def with_histories(dataset: Dataset, spill: Location) -> Dataset:
    """Fills in the history of each list that has a group and a time, and gives none of its own."""
    picks = _PicksByGroup(dataset)
    if not picks.has_returning_group:
        return dataset
    held = hold_shards(map(picks.with_histories, dataset), spill, dataset.catalogue)
    return replace(dataset, shards=held.shards)


def entries_of(lists: Lists, members: Indices) -> list[str]:
    """Returns the history entries that those candidates would be, if they were picked."""
    hashes = lists.content_keys[members].tolist()
    ids = lists.ids[members]
    ids[~lists.has_own_ids[lists.list_of[members]]] = None
    return list(map(entry_json, ids, hashes))


class _PicksByGroup:
    """All the picks of a log, sorted by group and then by time. Each takes 24 bytes."""

    def __init__(self, shards: Iterable[Lists]) -> None:
        distinct: dict[str, str] = {}
        occasions, entries, groups = [np.empty(0, _OCCASION)], [], [np.empty(0, np.uint64)]
        for lists in shards:
            rows, own = _occasions(lists)
            if not len(rows):
                continue
            members = np.flatnonzero(lists.picked & np.isin(lists.list_of, rows))
            occasions.append(own[rows.searchsorted(lists.list_of[members])])
            entries += [distinct.setdefault(each, each) for each in entries_of(lists, members)]
            groups.append(own["group"])
        joined, all_groups = np.concatenate(occasions), np.concatenate(groups)
        # The entry breaks a tie in time, so that the order of the log cannot matter.
        rank_of = {entry: rank for rank, entry in enumerate(sorted(distinct))}
        ranks = np.fromiter(map(rank_of.__getitem__, entries), np.int64, len(entries))
        order = np.lexsort((ranks, joined["time"], joined["group"]))
        self._occasions, self._entries = joined[order], objects(entries)[order]
        self.has_returning_group = len(np.unique(all_groups)) < len(all_groups)

    def with_histories(self, lists: Lists) -> Lists:
        rows, own = _occasions(lists)
        ends = self._occasions.searchsorted(own)
        starts = np.ascontiguousarray(self._occasions["group"]).searchsorted(own["group"])
        starts = np.maximum(starts, ends - HISTORY_LENGTH)
        histories = lists.histories.copy()
        for index in np.flatnonzero(is_none(histories[rows])):
            histories[rows[index]] = history_json(self._entries[starts[index] : ends[index]])
        return lists.with_columns(histories=histories)


def _occasions(lists: Lists) -> tuple[Indices, np.ndarray]:
    """Returns the rows of the lists that have a group and a time, and those two for each."""
    rows = np.flatnonzero(lists.groups.astype(bool) & ~np.isnan(lists.timestamps))
    occasions = np.empty(len(rows), _OCCASION)
    occasions["group"] = stable_hashes(group.encode() for group in lists.groups[rows])
    occasions["time"] = lists.timestamps[rows]
    return rows, occasions
