"""What is in some data, and what is wrong with it: `pickrank check`."""

from collections import Counter

import numpy as np

from pickrank.data.hashing import mix
from pickrank.data.keys import ListKeys, is_among
from pickrank.data.lists import Lists, Outcome
from pickrank.data.reservoir import Reservoir, SampleSize
from pickrank.data.splits import SPLITS, Splitter, empty_splits, in_huge_group, repeats_training
from pickrank.ingest.problems import EXAMPLES, Problems
from pickrank.schema.results import DataCounts

_POSITIONS = 10
_BASE_SAMPLE = SampleSize(1_000, 5_000)


class Audit:
    """Counts lists and finds their problems. It takes a shard at a time, and keeps only hashes."""

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._lengths: Counter[int] = Counter()
        self._whole_lists = self._picks = 0
        self._picks_by_position = np.zeros(_POSITIONS + 1, int)
        self._columns: dict[str, list[np.ndarray]] = {
            name: [] for name in ("places", "pairs", "reversed", "pair_rows")
        }
        self._keys: list[ListKeys] = []
        self._split_sizes = dict.fromkeys(SPLITS, 0)
        self.usable = 0
        self.sample = Reservoir[Lists](_BASE_SAMPLE)

    def add(self, lists: Lists) -> None:
        """Takes a shard, in which lists of the whole catalogue may be in short form."""
        is_whole, is_pick = lists.is_whole_catalogue, lists.labels > 0
        self._whole_lists += int(is_whole.sum())
        self._lengths.update(lists.lengths[~is_whole].tolist())
        self._picks += int(is_pick.sum())
        positions = lists.positions[is_pick & ~is_whole[lists.list_of]].clip(max=_POSITIONS)
        self._picks_by_position += np.bincount(positions, minlength=_POSITIONS + 1)
        self._note("no_pick", lists.places[lists.outcomes == Outcome.NO_PICK])
        self._note("no_outcome", lists.places[lists.outcomes == Outcome.NOT_KNOWN])
        self._note("no_choice", lists.places[lists.outcomes == Outcome.TIE])
        self.sample.add(lists, np.flatnonzero(lists.offers_choice))
        if len(usable := lists.with_choice()):
            self._remember(usable)
            self.usable += len(usable)

    def finish(self, catalogue_items: int) -> DataCounts:
        """Notes the problems that lie between lists, and returns the counts."""
        if self.usable:
            self._compare_lists()
        self._lengths += Counter({catalogue_items: self._whole_lists})
        lengths, counts = np.array(sorted(self._lengths.items()) or [(0, 0)]).T
        median = lengths[counts.cumsum().searchsorted(counts.sum() / 2)]
        labels = [*map(str, range(1, _POSITIONS + 1)), f"{_POSITIONS + 1}+"]
        return {
            "lists": int(counts.sum()),
            "candidates": int(lengths @ counts),
            "picks": self._picks,
            "usable_lists": self.usable,
            "splits": self._split_sizes,
            "list_length": {"min": int(lengths[0]), "median": int(median), "max": int(lengths[-1])},
            "picks_by_position": dict(zip(labels, self._picks_by_position.tolist(), strict=True)),
        }

    def _remember(self, lists: Lists) -> None:
        self._keys.append(ListKeys.of([lists]))
        # Each list's best candidate against the lower ones. All pairs would be quadratic.
        by_label = np.lexsort((-lists.labels, lists.list_of))
        best = by_label[lists.starts][lists.list_of]
        items = lists.items.keys()[lists.item_of]
        losers = np.flatnonzero((lists.labels < lists.labels[best]) & (items != items[best]))
        queries = lists.queries.keys()[lists.query_of][lists.list_of[losers]]
        found = {
            "places": lists.places,
            "pairs": mix(queries, items[best[losers]], items[losers]),
            "reversed": mix(queries, items[losers], items[best[losers]]),
            "pair_rows": (self.usable + lists.list_of[losers]).astype(np.uint32),
        }
        for name, column in found.items():
            self._columns[name].append(column)

    def _compare_lists(self) -> None:
        places, pairs, opposites, pair_rows = (
            np.concatenate(self._columns.pop(name)) for name in list(self._columns)
        )
        self._note("contradictory_pair", places[pair_rows[is_among(opposites, pairs)]])
        keys = ListKeys.joined(self._keys)
        splits = Splitter()(keys)
        sizes = np.bincount(splits, minlength=len(SPLITS)).tolist()
        self._split_sizes = dict(zip(SPLITS, sizes, strict=True))
        self._note("huge_group", places[in_huge_group(keys)])
        self._note("empty_split", np.array(empty_splits(splits), object))
        self._note("list_on_both_sides", places[repeats_training(keys, splits)])

    def _note(self, kind: str, places: np.ndarray) -> None:
        distinct = list(dict.fromkeys(places[:1000]))
        self._problems.note_many(kind, len(places), distinct[:EXAMPLES])
