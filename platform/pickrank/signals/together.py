"""What is picked together with a user's earlier picks, and what is popular now."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from pickrank.data.columns import Indices
from pickrank.data.folds import PARENTS, View
from pickrank.data.hashing import id_hashes, mix
from pickrank.data.keys import ListKeys
from pickrank.data.lists import AnyLists, EmbeddedLists, Lists
from pickrank.data.sparse import Matrix, Singles, matrix_of, values_at
from pickrank.signals.pick_table import Picks, PickTable
from pickrank.signals.signal import Log, Signal, is_seen

# How a pick fades with each later one: slowly for a user's taste, and fast for their present need.
TASTE, NEED = 0.99, 0.85
# People are taken never to pick an item again if fewer than this share of so many picks do.
_FEWEST_REPEATS, _PICKS_FOR_PROOF = 0.005, 200
_LISTS_AT_A_TIME = 512


class Together(Signal):
    """The signal of a `PickTable`, which retrieval reads too.

    As in a `PickSignal`, each fold of the training lists has a table without its own picks.
    """

    name: ClassVar[str] = "together"

    table: PickTable = PickTable()
    # Whether the model was trained on retrieved lists, and whether its heads read this.
    retrieves: bool = True
    is_input: bool = True
    allows_repeats: bool = True
    by_fold: dict[int, Any] = Field({}, exclude=True, repr=False)

    @property
    def width(self) -> int:
        return 11 if self.is_input else 0

    @property
    def causes(self) -> list[str]:
        return (["popularity"] * 6 + [self.name] * 4 + ["history"])[: self.width]

    @property
    def popularity_weights(self) -> list[float]:
        return [0, 1.2, 0.3, *[0.0] * 8][: self.width]

    def fit(self, train: EmbeddedLists) -> Self | None:
        return self if train.is_retrieved.any() else None

    def learn(self, log: Log) -> Self:
        parts = zip(*log.map(_picks_of), strict=True)
        users, items, times, folds, has_history = map(np.concatenate, parts)
        picks, identities = Picks(users, items, times), np.unique(items)
        adds = log.folds.adds_to_parent and bool(len(self.table))
        half_lives = self.table.half_lives if adds else picks.half_lives

        def table_for(view: View) -> PickTable:
            own = PickTable.of(picks[view[folds] > 0], identities, half_lives)
            return own.including(self.table) if adds and view[PARENTS] else own

        repeats = len(items) - len(np.unique(mix(users, items)))
        allows_repeats = self.allows_repeats
        if (could_repeat := int(has_history.sum())) >= _PICKS_FOR_PROOF:
            allows_repeats = repeats >= _FEWEST_REPEATS * could_repeat
        views = log.folds.views() if self.retrieves else ()
        changes = {"table": table_for(log.folds.final_view()), "allows_repeats": allows_repeats}
        return self.model_copy(update=changes | {"by_fold": {f: table_for(v) for f, v in views}})

    def for_serving(self) -> Self:
        return self.model_copy(update={"by_fold": {}})

    def with_picks(self, picks: Picks, since: float | None) -> Self:
        newer = PickTable.of(picks, np.unique(picks.items), self.table.half_lives, links=False)
        return self.model_copy(update={"table": self.table.including(newer)})

    def tables(self, lists: AnyLists) -> Iterator[tuple[PickTable, Indices, AnyLists]]:
        """Gives the lists in parts, each with its table and its rows."""
        folds = np.nan_to_num(lists.folds, nan=-1).astype(int)
        for fold in np.unique(folds).tolist():
            own, table = np.flatnonzero(folds == fold), self.by_fold.get(fold, self.table)
            for rows in np.array_split(own, 1 + len(own) // _LISTS_AT_A_TIME):
                yield table, rows, lists if len(rows) == len(lists) else lists[rows]

    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        values = np.empty((len(lists.ids), self.width), np.float32)
        for table, rows, own in self.tables(lists) if self.is_input else ():
            values[np.isin(lists.list_of, rows)] = _values(table, own)
        return torch.from_numpy(values)


def weighted_histories(table: PickTable, lists: Lists) -> tuple[Matrix, Matrix]:
    """Returns two (L, V) matrices of each list's earlier picks, faded by `TASTE` and by `NEED`."""
    histories = lists.histories
    rows = table.rows(id_hashes(id_ or "" for id_ in histories.items.ids))[histories.item_of]
    list_of, is_known = histories.list_of, rows >= 0
    ages = (histories.starts + histories.lengths - 1)[list_of] - np.arange(len(rows))
    cells, shape = (list_of[is_known], rows[is_known]), (len(lists), len(table))
    taste, need = (matrix_of(decay ** ages[is_known], *cells, shape) for decay in (TASTE, NEED))
    return taste, need


def _values(table: PickTable, lists: Lists) -> Singles:
    rows, values = table.rows(lists.id_hashes), np.zeros((len(lists.ids), 11), np.float32)
    values[:, :6] = table.columns[rows]
    if lists.has_history.any() and len(table):
        taste, need = weighted_histories(table, lists)
        known = np.flatnonzero(rows >= 0)
        linked = [
            each @ links.matrix for each in (taste, need) for links in (table.ease, table.followers)
        ]
        for column, (matrix, scale) in enumerate(
            zip([*linked, taste], (8, 2, 40, 6, 3), strict=True), 6
        ):
            values[known, column] = np.arcsinh(
                scale * values_at(matrix, lists.list_of[known], rows[known])
            )
    return values


def _picks_of(lists: Lists) -> tuple[np.ndarray, ...]:
    """Returns each pick's user, item, time and fold, and whether its list has a history."""
    keys = ListKeys.of_all([lists])
    users = np.where(lists.groups.astype(bool), keys.groups, mix(keys.identities, keys.copies))
    members = np.flatnonzero(lists.picked & (is_seen(lists) & lists.has_own_ids)[lists.list_of])
    rows = lists.list_of[members]
    of_lists = lists.timestamps[rows], lists.folds[rows].astype(np.int8), lists.has_history[rows]
    return users[rows], lists.id_hashes[members], *of_lists
