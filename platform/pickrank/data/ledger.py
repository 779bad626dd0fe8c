"""Which lists a model and its parents were fitted on, so that no later step tests on them."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.columns import Indices
from pickrank.data.hashing import Hashes
from pickrank.data.keys import OUTCOME_BITS, ListKeys, copy_numbers, is_among
from pickrank.data.splits import TEST, TRAIN, Splits, Splitter

HEADS = 5
# A list's fold is the one head that does not train on it, or else says which have: all of them or
# the tuned model below them, or none yet.
EVERY_HEAD, NO_HEAD = HEADS, -1


class UnlistedTraining(BaseModel):
    """What is known of the data behind a bundle of format 1, which has no ledger.

    Such a bundle says only how its lists were split, and the time of the newest it was fitted on.
    """

    model_config = ConfigDict(frozen=True)

    # For lists that are not ruled out by their time.
    splitter: Splitter
    was_by_time: bool
    fitted_until: float | None

    def splits_of(self, keys: ListKeys) -> Splits:
        """Returns the split that each list would have had in that model's data, (L,)."""
        splits = self.splitter(keys)
        if self.was_by_time:
            is_dated = ~np.isnan(keys.timestamps)
            splits[is_dated] = TRAIN
        is_later = keys.timestamps > (self.fitted_until or -np.inf)
        splits[is_later] = TEST
        return splits


@dataclass(frozen=True)
class Ledger:
    """A record of the lists in the data of a model and its parents, with the split of each.

    It has an entry of 10 bytes for each of E lists. It holds hashes, and no text or id.

    Attributes:
        identities: (E,) the lists' identities, sorted, with copies in the order of their numbers.
        splits: (E,) the earliest split that each list was ever in. Training is the earliest.
        folds: (E,) each list's fold. It never changes, or a continued head would have seen its own.
        queries: (Q,) the sorted hashes of the queries that were trained on.
        unlisted: What is known of the lists behind a bundle of format 1, which have no entries.
    """

    identities: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    splits: Splits = field(default_factory=lambda: np.empty(0, np.int8))
    folds: Splits = field(default_factory=lambda: np.empty(0, np.int8))
    queries: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    unlisted: UnlistedTraining | None = None

    def holds(self, keys: ListKeys) -> NDArray[np.bool_]:
        """Marks the lists, (L,), that have an entry, or are dated and share an entry's occasion."""
        _, found = _find(self.identities, keys)
        _, is_known = self._occasions(keys, self.splits)
        return found | is_known

    def splits_of(self, keys: ListKeys) -> Splits:
        """Returns each list's recorded split, (L,). One that the model never saw is a test list.

        A dated list with no entry may be one that a late click has changed. So it takes the
        earliest split of the entries that have its group, its query and its time.
        """
        unknown = np.full(len(keys), TEST, np.int8)
        splits = self.unlisted.splits_of(keys) if self.unlisted else unknown
        return self._recorded(keys, self.splits, splits)

    def folds_of(self, keys: ListKeys) -> Splits:
        """Returns each list's recorded fold, (L,), or the last of its occasion's."""
        folds = np.full(len(keys), NO_HEAD, np.int8)
        if self.unlisted:
            folds[self.unlisted.splits_of(keys) == TRAIN] = EVERY_HEAD
        return -self._recorded(keys, -self.folds, -folds)

    def including(self, keys: ListKeys, splits: Splits, folds: Splits) -> Self:
        """Returns a new ledger with those lists, in place of their old entries."""
        entries, found = _find(self.identities, keys)
        others = np.setdiff1d(np.arange(len(self.identities)), entries[found], assume_unique=True)
        identities = np.append(keys.identities, self.identities[others])
        copies = np.append(keys.copies, self._copies[others])
        order = np.lexsort((copies, identities))  # By identity, then by copy number.
        return replace(
            self,
            identities=identities[order],
            splits=np.append(splits, self.splits[others])[order],
            folds=np.append(folds, self.folds[others])[order],
            queries=np.union1d(self.queries, keys.queries[splits != TEST]),
        )

    def as_test_lists(self, keys: ListKeys) -> ListKeys:
        """Gives this model's own test lists back the copy numbers that they had in its data.

        The test lists are stored by themselves, so their copies are numbered from 0 again. With
        those numbers they would be mistaken for their copies in the training split.
        """
        tested = self.splits == TEST
        entries, found = _find(self.identities[tested], keys)
        copies = keys.copies.copy()
        tested_copies = self._copies[tested]
        copies[found] = tested_copies[entries[found]]
        return replace(keys, copies=copies)

    def _recorded(self, keys: ListKeys, column: Splits, values: Splits) -> Splits:
        """Overwrites (L,) values with each list's entry in the column, or its occasion's least."""
        least, is_known = self._occasions(keys, column)
        values[is_known] = least
        entries, found = _find(self.identities, keys)
        values[found] = column[entries[found]]
        return values

    def _occasions(self, keys: ListKeys, column: Splits) -> tuple[Splits, NDArray[np.bool_]]:
        """Looks up dated lists by their occasion alone: the group, the query and the time.

        Returns:
            (K,) the column's least value among the occasion's entries, for each of the K lists that
            are found, and (L,) a mask of those lists.
        """
        # The occasion is in the high bits, so its entries are adjacent in the sorted identities.
        occasions, starts = np.unique(self.identities & ~OUTCOME_BITS, return_index=True)
        wanted = keys.identities & ~OUTCOME_BITS
        is_known = ~np.isnan(keys.timestamps) & is_among(wanted, occasions)
        least = np.minimum.reduceat(column, starts)
        occasion_of = occasions.searchsorted(wanted[is_known])
        return least[occasion_of], is_known

    @property
    def _copies(self) -> Indices:
        return copy_numbers(self.identities, np.arange(len(self.identities)))


def _find(identities: Hashes, keys: ListKeys) -> tuple[Indices, NDArray[np.bool_]]:
    """Finds lists among sorted identities. Returns each one's index, and whether it is there.

    Both are (L,). An index means nothing where the list is not there.
    """
    # The copies of an identity fill the range [first, stop), and copy n stands at first + n.
    first = identities.searchsorted(keys.identities)
    entries = first + keys.copies
    stop = identities.searchsorted(keys.identities, side="right")
    return entries, entries < stop
