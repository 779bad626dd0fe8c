"""Uniform samples of lists, with a bound on their size."""

from typing import Generic, NamedTuple

import numpy as np

from pickrank.data.columns import Indices
from pickrank.data.lists import AnyLists


class SampleSize(NamedTuple):
    """A sample holds at most this many lists, and about this many candidates."""

    lists: int
    candidates: int


class Reservoir(Generic[AnyLists]):
    """A uniform sample of lists that arrive a shard at a time.

    Each list draws a random key, and those with the lowest keys stay. The draws are seeded, so the
    same data always gives the same sample.
    """

    def __init__(self, size: SampleSize) -> None:
        self._size = size
        self._random = np.random.default_rng(0)
        self._lists: AnyLists | None = None
        self._keys = np.empty(0)

    @property
    def lists(self) -> AnyLists:
        assert self._lists is not None, "no shard has been added"
        return self._lists

    def add(self, lists: AnyLists, rows: Indices) -> None:
        """Offers those rows of a shard to the sample."""
        held = self._lists if self._lists is not None else lists[rows[:0]]
        keys = np.append(self._keys, self._random.random(len(rows)))
        lengths = np.append(held.lengths, lists.lengths[rows])
        staying = lowest_within(keys, lengths, self._size)
        is_old = staying < len(held)
        new = lists[rows[staying[~is_old] - len(held)]]
        self._lists = type(lists).joined([held[staying[is_old]], new]) if len(held) else new
        self._keys = keys[staying]


def lowest_within(keys: np.ndarray, lengths: Indices, size: SampleSize) -> Indices:
    """Returns the rows of the lists with the lowest keys that the size has room for, in order."""
    lowest = keys.argsort()[: size.lists]
    candidates_before = lengths[lowest].cumsum() - lengths[lowest]
    return np.sort(lowest[candidates_before < size.candidates])


def sample_of(lists: AnyLists, size: SampleSize) -> AnyLists:
    """Returns a fixed random choice of the lists."""
    reservoir: Reservoir[AnyLists] = Reservoir(size)
    reservoir.add(lists, np.arange(len(lists)))
    return reservoir.lists
