"""How often each item was shown and picked."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.arrays import EMPTY, Array
from pickrank.data.columns import Indices
from pickrank.data.folds import DECAY, FOLD_COUNT, PARENTS, View
from pickrank.data.hashing import mix
from pickrank.data.lists import EmbeddedLists
from pickrank.data.position_bias import PositionBias
from pickrank.signals.known_items import ItemKeys, KnownItems
from pickrank.signals.lowest_hashes import LowestHashes
from pickrank.signals.pick_signal import PickSignal
from pickrank.signals.pick_table import Picks, refilled
from pickrank.signals.signal import Log, is_seen

# Each item starts with this many expected picks, and the usual picks for those. There is a
# weak and a strong prior, each for all time and for lately.
_PRIORS = np.array([1, 1, 8, 8], np.float32)
_FEWEST_ITEMS, _MOST_VECTORS = 12, 4_096
_RIDGES = (0.1, 0.5, 2.0, 10.0)


class Counts(PickSignal):
    """An item's popularity, over all time and lately, as its picks over those expected by chance.

    Chance depends on the length of each list and on the position, so this is fairer than a pick
    rate. It is the "clicks over expected clicks" of Zhang and Jones (2007). An item with few
    showings, or none, is taken to be as popular as items with like vectors are.
    """

    name: ClassVar[str] = "counts"
    growing_columns: ClassVar[tuple[int, ...]] = (0,)

    # (V, 5): times shown; picks and expected picks; and those two with older ones weighted down.
    table: Array = EMPTY
    # (1 + d,) how the usual ratio depends on an item's vector. Empty if it does not.
    slopes: Array = EMPTY
    # The time in which training's recent counts fell by `DECAY`, if the lists were dated.
    period_seconds: float | None = None

    @property
    def width(self) -> int:
        return 6

    def fit(self, train: EmbeddedLists) -> Self | None:
        # Nobody was shown those lists, and `Together` has their items' popularity.
        return None if (train.is_retrieved & ~train.has_query).all() else super().fit(train)

    def collect(self, log: Log) -> Callable[[View], Self]:
        keys, folds, rows = [], [], []
        vectors = LowestHashes(_MOST_VECTORS)
        for own in log.map(partial(_counted, self.uses_ids, log.bias)):
            keys.append(own.items)
            folds.append(own.folds)
            rows.append(own.table)
            vectors.merge(own.vectors)
        items, _, item_of = ItemKeys.joined([*keys, self.items.keys]).distinct()
        fold_of = np.concatenate([*folds, np.full(len(self.items), PARENTS)])
        counts = np.concatenate([*rows, self.table.values.reshape(-1, 5)])

        def table_for(view: View) -> Any:
            weights = [*[view[fold_of] > 0] * 3, *[view[fold_of]] * 2]
            columns = zip(counts.T, weights, strict=True)
            sums = [np.bincount(item_of, column * weight, len(items)) for column, weight in columns]
            seen = np.flatnonzero(sums[0])
            table = np.column_stack(sums)[seen].astype(np.float32)
            described = np.flatnonzero(np.isin(items.identities[seen], vectors.hashes))
            slopes = _slopes(vectors.of(items.identities[seen[described]]), table[described])
            known = KnownItems.of(items[seen])
            return type(self)(
                uses_ids=self.uses_ids,
                items=known,
                table=Array(table),
                slopes=Array(slopes),
                period_seconds=log.folds.period_seconds or self.period_seconds,
            )

        return table_for

    def with_picks(self, picks: Picks, since: float | None) -> Self:
        if not (self.uses_ids and len(self.items)) or picks.shown is None:
            return self
        # A user counts once for an item, at their newest pick of it.
        from_end = np.unique(mix(picks.users, picks.items)[::-1], return_index=True)[1]
        picks, old = picks[len(picks) - 1 - from_end], self.table.values
        assert picks.shown is not None
        period, now = self.period_seconds or np.inf, picks.times.max()
        weights = DECAY ** ((now - picks.times) / period)
        lengths = np.fromiter(map(len, picks.shown), np.int64)
        shown, old_keys = np.concatenate(list(picks.shown)), self.items.keys
        new = np.setdiff1d(np.append(shown, picks.items), old_keys.identities)
        blank = np.full((len(new), old_keys.sketches.shape[1]), 1e9, np.float32)
        items, _, row_of = ItemKeys.joined([old_keys, ItemKeys(new, new, blank)]).distinct()
        table = np.zeros((len(items), 5))
        table[row_of[: len(old)]] = old
        decay = DECAY ** ((now - (since or now)) / period)
        table[:, 3:] *= refilled(decay, old[:, 3].sum(), weights.sum())
        picked, seen = (items.identities.searchsorted(each) for each in (picks.items, shown))
        table[:, 0] += np.bincount(np.append(seen, picked[lengths == 0]), minlength=len(items))
        for column, each in (1, np.ones(len(picks))), (3, weights):
            table[:, column] += np.bincount(picked, each, len(items))
            # A pick that was made elsewhere was expected of every item, as often as it is shown.
            table[:, column + 1] *= 1 + each[lengths == 0].sum() / max(
                table[:, column + 1].sum(), 1
            )
            table[:, column + 1] += np.bincount(
                seen, (each / lengths.clip(1)).repeat(lengths), len(items)
            )
        changes = {"items": KnownItems.of(items), "table": Array(table.astype(np.float32))}
        return type(self)(
            **{name: getattr(self, name) for name in type(self).model_fields} | changes
        )

    def look_up(self, lists: EmbeddedLists, rows: Indices) -> NDArray[np.float32]:
        parts = self._parts.take(rows, axis=0)
        values, priors = parts[:, :6], _PRIORS
        if len(slopes := self.slopes.values):
            log_usual = np.clip(lists.items.matrix() @ slopes[1:] + slopes[0], -3, 3)
            priors = priors * np.exp(log_usual)[lists.item_of, None]
        values[:, 2:] = np.log((values[:, 2:] + priors) / parts[:, 6:])
        return values

    def tallies(self, lists: EmbeddedLists) -> NDArray[np.float32]:
        """Returns (C, 2): how often each candidate's item was shown, and picked."""
        return self._in_own_folds(lists, 2, lambda own, _, rows: own._tallies.take(rows, axis=0))

    @cached_property
    def _tallies(self) -> NDArray[np.float32]:
        """(V + 1, 2), whose last row is an unknown item's."""
        return np.pad(self.table.values.reshape(-1, 5)[:, :2], ((0, 1), (0, 0)))

    @cached_property
    def _parts(self) -> NDArray[np.float32]:
        """(V + 1, 10): the first two columns, and the four ratios' picks and their divisors.

        The last row is an unknown item's.
        """
        table = np.vstack([self.table.values.reshape(-1, 5), np.zeros(5)])
        shown, picks, expected = table[:, 0], table[:, [1, 3, 1, 3]], table[:, [2, 4, 2, 4]]
        parts = np.column_stack([np.log1p(shown) / 3, shown == 0, picks, expected + _PRIORS])
        return parts.astype(np.float32)


class _Counted(NamedTuple):
    """One shard's counts, with a row for each item and fold."""

    items: ItemKeys
    folds: Indices
    table: NDArray[np.float32]
    vectors: LowestHashes


def _counted(uses_ids: bool, bias: PositionBias, lists: EmbeddedLists) -> _Counted:
    candidates, vectors = ItemKeys.of(lists, uses_ids), LowestHashes(_MOST_VECTORS)
    _, firsts, item_of = candidates.distinct()
    vectors.add(candidates.identities[firsts], lists.items.embeddings[lists.item_of[firsts]])
    seen = np.flatnonzero(is_seen(lists)[lists.list_of] & (lists.withheld == 0))
    fold_of = lists.folds[lists.list_of[seen]].astype(np.int64)
    cells = item_of[seen] * FOLD_COUNT + fold_of
    _, firsts, cell_of = np.unique(cells, return_index=True, return_inverse=True)
    picks, expected = lists.picked[seen], _expected_picks(lists, bias)[seen]
    sums = [np.bincount(cell_of, each) for each in (None, picks, expected, picks, expected)]
    table = np.column_stack(sums).astype(np.float32)
    return _Counted(candidates[seen[firsts]], fold_of[firsts], table, vectors)


def _slopes(vectors: NDArray[np.float32], table: NDArray[np.float32]) -> NDArray[np.float32]:
    """Fits a ridge regression from (N, d) vectors to the log of picks over expected picks.

    Returns the intercept and the d slopes, or nothing if the vectors do not predict items left out.
    """
    if len(vectors) < _FEWEST_ITEMS:
        return np.empty(0, np.float32)
    picks, expected = table[:, 1], table[:, 2]
    targets, weights = np.log((picks + 0.5) / (expected + 0.5)), expected / (expected + 2)
    centre, mean = np.average(vectors, 0, weights), np.average(targets, 0, weights)
    inputs = (vectors - centre) * np.sqrt(weights)[:, None]
    targets = (targets - mean) * np.sqrt(weights)
    variances, axes = np.linalg.eigh(inputs.T @ inputs)
    along = inputs @ axes
    best, least_error = np.empty(0, np.float32), 0.98 * targets @ targets
    for ridge in _RIDGES:
        slopes = along.T @ targets / (variances + ridge)
        # The closed form of each item's error, had it been left out.
        errors = (targets - along @ slopes) / (1 - np.square(along) @ (1 / (variances + ridge)))
        if errors @ errors < least_error:
            best = np.append(mean - centre @ axes @ slopes, axes @ slopes)
            least_error = errors @ errors
    return best.astype(np.float32)


def _expected_picks(lists: EmbeddedLists, bias: PositionBias) -> NDArray[np.float64]:
    """Returns (C,) each candidate's share of its list's picks, if only its position mattered."""
    seen = (lists.positions + 1.0) ** -bias.of_each(lists)[lists.list_of]
    picks_per_look = np.bincount(lists.list_of, lists.picked) / np.bincount(lists.list_of, seen)
    return np.asarray(seen * picks_per_look[lists.list_of])
