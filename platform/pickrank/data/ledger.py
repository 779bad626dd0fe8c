"""Which lists a model and its parents were fitted on, so that no later step tests on them."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.contents import Hashes, Indices
from pickrank.data.keys import OUTCOME_BITS, ListKeys, copy_numbers, is_among
from pickrank.data.splits import TEST, TRAIN, Splits, Splitter


class UnlistedTraining(BaseModel):
    """What a bundle of format 1 says of its lists: how they were split, and the newest's time."""

    model_config = ConfigDict(frozen=True)

    # For lists that are not ruled out by their time.
    splitter: Splitter
    was_by_time: bool
    fitted_until: float | None

    def splits_of(self, keys: ListKeys) -> Splits:
        """The split that each list had, if it was in that model's data."""
        splits, is_dated = self.splitter(keys), ~np.isnan(keys.timestamps)
        if self.was_by_time:
            splits[is_dated] = TRAIN
        splits[keys.timestamps > (self.fitted_until or -np.inf)] = TEST
        return splits


@dataclass(frozen=True)
class Ledger:
    """An entry for each of E lists, at 9 bytes each. It holds hashes, and no text or id.

    identities: (E,) sorted, with a list's copies in the order of their numbers.
    splits: (E,) the earliest split that each list was ever in.
    queries: (Q,) sorted hashes of the queries that were trained on.
    """

    identities: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    splits: Splits = field(default_factory=lambda: np.empty(0, np.int8))
    queries: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    unlisted: UnlistedTraining | None = None

    def holds(self, keys: ListKeys) -> NDArray[np.bool_]:
        return _find(self.identities, keys)[1] | self._occasions(keys)[1]

    def splits_of(self, keys: ListKeys) -> Splits:
        """A list that the model never saw is as good as a test list.

        A dated list with no entry may be one that a late click has changed. So it takes the
        earliest split of the entries that have its group, its query and its time.
        """
        unknown = np.full(len(keys), TEST, np.int8)
        splits = self.unlisted.splits_of(keys) if self.unlisted else unknown
        earliest, is_known = self._occasions(keys)
        splits[is_known] = earliest
        entries, found = _find(self.identities, keys)
        splits[found] = self.splits[entries[found]]
        return splits

    def including(self, keys: ListKeys, splits: Splits) -> Self:
        """With those lists in those splits, in place of any entries that they had."""
        entries, found = _find(self.identities, keys)
        others = np.setdiff1d(np.arange(len(self.identities)), entries[found], assume_unique=True)
        identities = np.append(keys.identities, self.identities[others])
        order = np.lexsort((np.append(keys.copies, self._copies[others]), identities))
        return replace(
            self,
            identities=identities[order],
            splits=np.append(splits, self.splits[others])[order],
            queries=np.union1d(self.queries, keys.queries[splits == TRAIN]),
        )

    def as_test_lists(self, keys: ListKeys) -> ListKeys:
        """The keys of this model's own test lists, with the copy numbers that they had in its data.

        Stored by themselves, they are numbered from 0, and would pass for their training copies.
        """
        tested = self.splits == TEST
        entries, found = _find(self.identities[tested], keys)
        copies = keys.copies.copy()
        copies[found] = self._copies[tested][entries[found]]
        return replace(keys, copies=copies)

    def _occasions(self, keys: ListKeys) -> tuple[Splits, NDArray[np.bool_]]:
        """For the K dated lists whose occasion has entries: (K,) its earliest split; (L,) which."""
        occasions, starts = np.unique(self.identities & ~OUTCOME_BITS, return_index=True)
        wanted = keys.identities & ~OUTCOME_BITS
        is_known = ~np.isnan(keys.timestamps) & is_among(wanted, occasions)
        earliest = np.minimum.reduceat(self.splits, starts)
        return earliest[occasions.searchsorted(wanted[is_known])], is_known

    @property
    def _copies(self) -> Indices:
        return copy_numbers(self.identities, np.arange(len(self.identities)))


def _find(identities: Hashes, keys: ListKeys) -> tuple[Indices, NDArray[np.bool_]]:
    """(L,) where each list stands among sorted identities, and whether it is there at all."""
    entries = identities.searchsorted(keys.identities) + keys.copies
    return entries, entries < identities.searchsorted(keys.identities, side="right")
