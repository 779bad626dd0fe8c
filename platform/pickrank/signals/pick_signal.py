"""`PickSignal`: a signal that is made of other lists' picks, such as an item's pick rate."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from pickrank.data.columns import Indices
from pickrank.data.folds import View
from pickrank.data.hashing import mix
from pickrank.data.lists import EmbeddedLists
from pickrank.signals.known_items import UNKNOWN, KnownItems, ids_name_items, items_recur
from pickrank.signals.signal import Log, Signal

# Of this many candidates, `Lists.hides_items` look new. Many logs have no new item otherwise.
HIDDEN_OUT_OF = 20


class PickSignal(Signal):
    """It holds a table of picks. In training, each fold of the lists has a table of its own.

    A list is then described as a request will be, by picks that are not its own; see `folds.py`.
    """

    # Whether an item with a new id takes the row of one with the same content.
    twins_count: ClassVar[bool] = False

    uses_ids: bool = True
    items: KnownItems = KnownItems()
    # The same signal with each fold's table. These are not saved.
    by_fold: dict[int, Any] = Field({}, exclude=True, repr=False)

    def fit(self, train: EmbeddedLists) -> Self | None:
        uses_ids = ids_name_items(train)
        return type(self)(uses_ids=uses_ids) if items_recur(train, uses_ids) else None

    def learn(self, log: Log) -> Self:
        table_for = self.collect(log)
        by_fold = {fold: table_for(view) for fold, view in log.folds.views()}
        return table_for(log.folds.final_view()).model_copy(update={"by_fold": by_fold})

    def for_serving(self) -> Self:
        return self.model_copy(update={"by_fold": {}})

    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        return torch.from_numpy(self._in_own_folds(lists, self.width, type(self).look_up))

    def _in_own_folds(
        self,
        lists: EmbeddedLists,
        width: int,
        look_up: Callable[[Self, EmbeddedLists, Indices], NDArray[np.float32]],
    ) -> NDArray[np.float32]:
        """Returns the (C, width) values that each list gets from the table of its fold."""
        if not self.by_fold:
            return look_up(self, lists, self._rows(lists))
        values = np.empty((len(lists.ids), width), np.float32)
        folds = np.nan_to_num(lists.folds, nan=-1).astype(int)
        for fold in np.unique(folds).tolist():
            signal, own = self.by_fold.get(fold, self), lists.where(folds == fold)
            values[folds[lists.list_of] == fold] = look_up(signal, own, signal._rows(own))
        return values

    def _rows(self, lists: EmbeddedLists) -> Indices:
        rows = self.items.rows(lists, self.uses_ids, self.twins_count)
        if lists.hides_items.any():
            # Each list hides other items, and every such signal hides the same ones.
            queries = lists.queries.keys()[lists.query_of]
            draws = mix(
                lists.content_keys, mix(queries, np.nan_to_num(lists.timestamps))[lists.list_of]
            )
            rows[draws % HIDDEN_OUT_OF < lists.hides_items[lists.list_of]] = UNKNOWN
        return rows

    @abstractmethod
    def collect(self, log: Log) -> Callable[[View], Self]:
        """Reads the log once, and returns what makes the signal for any view of its folds.

        This signal's own table, which is a parent model's, is the fold `PARENTS`.
        """

    @abstractmethod
    def look_up(self, lists: EmbeddedLists, rows: Indices) -> NDArray[np.float32]:
        """Returns the (C, width) values by its own table, given the candidates' (C,) rows there."""
