"""Folds, which keep a signal that is made of picks from ever showing a list its own.

A dated list sees only the picks of earlier periods, and of undated lists. An undated list sees
those of the other undated folds. Leaving out just the list itself would not do: its own pick
would then lower its item's count, and a model can learn that.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.dataset import Shard
from pickrank.data.hashing import Hashes, mix
from pickrank.data.keys import NO_GROUP, ListKeys, occurrences
from pickrank.data.ledger import HEADS, Ledger
from pickrank.data.lists import AnyLists, Lists
from pickrank.data.outline import Outline
from pickrank.data.splits import TEST, TRAIN, Splits, Splitter

_UNDATED_FOLDS = 5
_PERIODS, _USED_PERIODS = 12, 8
# With fewer distinct periods than this, most lists would see nothing, so times are not used.
_FEWEST_PERIODS = 4
# The weight of a period's picks falls by this factor with each later period.
DECAY = 0.6
# The picks that a parent model has already, and the lists that those came from.
PARENTS = _UNDATED_FOLDS + _PERIODS
FOLD_COUNT = PARENTS + 1
_PARENTS_WEIGHT = 0.25
# Older picks fade in full once so many lists are added, or a quarter as many as the parent had.
_FADING_LISTS = 1_000
# Up to so many equal lists, with a query that no other has, are taken to be one written again.
_MOST_COPIES = 4

# (FOLD_COUNT,) how recent each fold's picks are, from 1 down. A fold with 0 cannot be seen.
View = NDArray[np.float64]


@dataclass(frozen=True)
class Folds:
    """The fold of each list that offers a choice, (L,). Test lists have NaN: none sees them."""

    of_lists: NDArray[np.float32]
    # Whether a list sees no pick of its own unit, as a test list sees none.
    is_apart: NDArray[np.bool_]
    # Whether the picks are added to a parent's. If the data holds most of those, they replace them.
    adds_to_parent: bool = False
    # When each period but the first starts. It is empty if times are not used.
    period_starts: tuple[float, ...] = ()
    splitter: Splitter = field(default_factory=Splitter)
    # From 0 to 1. A few lists that are added to a parent's must not wipe out its recent picks.
    fading: float = 1.0

    @classmethod
    def of(
        cls,
        keys: ListKeys,
        splitter: Splitter,
        splits: Splits,
        parents: Ledger,
        is_used: NDArray[np.bool_] | None = None,
    ) -> Self:
        """If only some lists are used, the periods are of those, after one of all that is older."""
        period_starts: tuple[float, ...] = ()
        times, shares = keys.timestamps, np.arange(1, _PERIODS) / _PERIODS
        if is_used is not None and not is_used.all():
            times, shares = times[is_used], np.arange(_USED_PERIODS) / _USED_PERIODS
        if len(times := times[~np.isnan(times)]):
            starts = np.unique(np.quantile(times, shares, method="higher"))
            if len(starts) + 1 >= _FEWEST_PERIODS:
                period_starts = tuple(starts.tolist())
        folds = _folds(keys, splitter, period_starts)

        is_parents = parents.holds(keys) & (parents.splits_of(keys) != TEST)
        parents_lists, fading = int((parents.splits != TEST).sum()), 1.0
        if adds_to_parent := bool(is_parents.sum() < parents_lists / 2):
            folds[is_parents] = PARENTS
            fading = min(int((~is_parents).sum()) / min(parents_lists / 4, _FADING_LISTS), 1)
        folds[splits == TEST] = np.nan
        is_apart = _units(keys, splitter, for_signals=True) == _units(keys, splitter)
        return cls(folds, is_apart, adds_to_parent, period_starts, splitter, fading)

    @property
    def blind(self) -> list[int]:
        """The folds that see no pick at all, which no request is like."""
        with_picks = [*self._used, *[PARENTS] * self.adds_to_parent]
        return [fold for fold, view in self.views() if not view[with_picks].any()]

    @property
    def period_seconds(self) -> float | None:
        """How long the newest periods are."""
        return float(np.diff(self.period_starts[-4:]).mean()) if self.period_starts else None

    def of_others(self, keys: ListKeys) -> NDArray[np.float32]:
        """Returns the (L,) folds that other lists of the same data fall in."""
        return _folds(keys, self.splitter, self.period_starts)

    def views(self) -> Iterator[tuple[int, View]]:
        """Gives each fold that has lists, and what those may see."""
        for fold in self._used:
            view = np.zeros(FOLD_COUNT)
            if fold != PARENTS:
                view = self._view_before(max(fold, _UNDATED_FOLDS))
                view[fold] = 0
            yield fold, view

    def final_view(self) -> View:
        """Returns what the served model sees, which is every fold."""
        last = max((fold for fold in self._used if fold != PARENTS), default=0)
        return self._view_before(max(last + 1, _UNDATED_FOLDS))

    def shards(self, picks: Outline, head_folds: Splits) -> list[Shard]:
        """Returns the lists' shards, with both kinds of fold among their columns."""
        is_test = np.isnan(self.of_lists)
        columns = np.column_stack([self.of_lists, ~is_test, np.where(is_test, np.nan, head_folds)])
        parts = picks.by_shard(columns)
        return [partial(_with_folds, *pair) for pair in zip(picks.shards, parts, strict=True)]

    @property
    def _used(self) -> list[int]:
        return [int(fold) for fold in np.unique(self.of_lists[~np.isnan(self.of_lists)])]

    def _view_before(self, end: int) -> View:
        view = np.zeros(FOLD_COUNT)
        periods = end - _UNDATED_FOLDS
        view[:_UNDATED_FOLDS] = 1
        view[_UNDATED_FOLDS:end] = DECAY ** (self.fading * np.arange(periods)[::-1])
        view[PARENTS] = _PARENTS_WEIGHT**self.fading * self.adds_to_parent
        return view


def hiding(lists: AnyLists, items_in_20: int) -> AnyLists:
    """Returns the lists with so many items made to look new. In test lists, none is."""
    return lists.with_columns(hides_items=np.full(len(lists), items_in_20, np.float32))


def head_folds(keys: ListKeys, splitter: Splitter) -> Splits:
    """Returns the (L,) heads that new lists are kept from. A user's lists share one."""
    return (mix(_units(keys, splitter)) % np.uint64(HEADS)).astype(np.int8)


def _units(keys: ListKeys, splitter: Splitter, for_signals: bool = False) -> Hashes:
    """What stays together in a split stays together in a fold, and so do a list's copies."""
    units = splitter.units(keys)
    if for_signals and splitter.by in ("group", "query"):
        # Served queries recur whatever is measured, so training must see a query's other picks.
        units = np.where(splitter(keys) == TRAIN, Splitter().units(keys), units)
    copies = occurrences(keys.contents)
    is_copy = (copies > 1) & (copies <= _MOST_COPIES) & (copies == occurrences(keys.queries))
    return np.where(is_copy & (keys.groups == NO_GROUP), keys.queries, units)


def _folds(
    keys: ListKeys, splitter: Splitter, period_starts: tuple[float, ...]
) -> NDArray[np.float32]:
    units = _units(keys, splitter, for_signals=True)
    folds = (mix(units) % np.uint64(_UNDATED_FOLDS)).astype(np.float32)
    if period_starts:
        is_dated = ~np.isnan(keys.timestamps)
        periods = np.searchsorted(period_starts, keys.timestamps[is_dated], side="right")
        folds[is_dated] = _UNDATED_FOLDS + periods
    return folds


def _with_folds(load: Shard, columns: NDArray[np.float32]) -> Lists:
    lists = load()
    filled = {}
    for column, values in zip(
        (Lists.folds, Lists.hides_items, Lists.head_folds), columns.T, strict=True
    ):
        filled[column.name] = column.defaults(len(lists))
        filled[column.name][lists.offers_choice] = values
    return lists.with_columns(**filled)
