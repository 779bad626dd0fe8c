"""Splitting the data: which lists are trained on, and which are held out."""

import math
from collections.abc import Iterable, Mapping
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.hashing import Hashes, mix, stable_hashes
from pickrank.data.keys import NO_GROUP, ListKeys, is_among, occurrences
from pickrank.data.lists import Lists

SplitBy = Literal["auto", "group", "query", "list", "time"]

# The heads learn from all but the test, each without one fold. The adapters and a tuned model learn
# from the first, and stop by the second. The next two judge them, and scale spreads and novelty.
SPLITS = ("train", "validation", "temperature", "conformal", "test")
TRAIN, TEST = SPLITS.index("train"), SPLITS.index("test")
# (L,) each list's split, as an index into `SPLITS`.
Splits = NDArray[np.int8]

# The cumulative share of the lists at which each split but the test ends. It is fixed, like the
# hash: changing either would train on lists that older versions are tested on.
_UPPER_ENDS = (0.7, 0.8, 0.85, 0.9)
# By time, the shares are of the newest lists only, or a long log would learn weeks late.
_TIME_SPLIT_LISTS = 30_000
# A group with a larger share of the lists would swamp whichever held-out split it fell in.
_HUGE_SHARE = 0.1
_MANY_LISTS = 20
_UNDATED = "has no `timestamp`; add one, or --set split=auto"
# With fewer lists than this, a split may be empty by chance alone.
_LISTS_TO_FILL_ALL = 200


class Splitter(BaseModel):
    """Assigns each list to a split, by a stable hash or by time.

    The hash is of what must stay together, such as a group or a query. By time, the oldest lists
    are trained on and the newest are the test.
    """

    model_config = ConfigDict(frozen=True)

    by: SplitBy = "auto"
    seed: int = 0
    # By time: the last moment of each split but the test, in seconds since 1970.
    last_moments: tuple[float, ...] = ()

    @classmethod
    def fit(cls, by: SplitBy, seed: int, keys: ListKeys, shards: Iterable[Lists] = ()) -> Self:
        """Builds a splitter. The shards are read only to name a list that lacks its time."""
        if by != "time":
            return cls(by=by, seed=seed)
        for lists in shards if np.isnan(keys.timestamps).any() else ():
            lists.with_choice().require(Lists.timestamps, _UNDATED)
        ordered = np.sort(keys.timestamps) if len(keys) else np.zeros(1)
        newest = min(len(ordered), _TIME_SPLIT_LISTS)
        # How many of the newest lists lie up to each split's end. The 1e-9 keeps a rounding error
        # from raising a whole number to the next.
        counts = [math.ceil(end * newest - 1e-9) for end in _UPPER_ENDS]
        # Each split's last list, as a negative index from the end of `ordered`.
        ends = [count - 1 - newest for count in counts]
        return cls(by=by, last_moments=tuple(ordered[ends].tolist()))

    def __call__(self, keys: ListKeys) -> Splits:
        """Returns each list's split, (L,).

        Pass the keys of the whole data, because "auto" looks at how often groups and queries recur.
        """
        if self.by == "time":
            return np.searchsorted(self.last_moments, keys.timestamps).astype(np.int8)
        units = self.units(keys)
        if self.seed:
            units = stable_hashes(f"{self.seed} {unit}".encode() for unit in units)
        fractions = units / 2.0**64  # A 64-bit hash, as a uniform number from 0 to 1.
        return np.searchsorted(_UPPER_ENDS, fractions, side="right").astype(np.int8)

    def units(self, keys: ListKeys) -> Hashes:
        """Returns the hash that decides each list's split, (L,). Equal hashes share a split."""
        if self.by == "group":
            return keys.groups_or_queries
        if self.by == "query":
            return keys.queries
        singly = mix(keys.identities, keys.copies)
        if self.by == "list":
            return singly
        is_user = (keys.groups != NO_GROUP) & ~in_huge_group(keys)
        # A few undated pairs with one query are usually one judgment, written as several rows.
        may_be_one_list = keys.is_pair & np.isnan(keys.timestamps)
        fewest_to_split = np.where(may_be_one_list, _MANY_LISTS, 2)
        recurs = occurrences(keys.queries) >= fewest_to_split
        # A user's lists stay together. Others go one by one if their query recurs, else by query.
        return np.select([is_user, recurs], [keys.groups, singly], keys.queries)


def in_huge_group(keys: ListKeys) -> NDArray[np.bool_]:
    """Marks the lists, (L,), whose group is too large to be held out whole, such as `guest`."""
    sizes = occurrences(keys.groups)
    has_huge_share = sizes > _HUGE_SHARE * len(keys)
    has_many_lists = sizes >= min(_MANY_LISTS, len(keys) / 2)
    return np.asarray(has_huge_share & has_many_lists & (keys.groups != NO_GROUP))


def repeats_training(keys: ListKeys, splits: Splits) -> NDArray[np.bool_]:
    """Marks the held-out lists, (L,), that repeat a training list's query, candidates and picks."""
    is_held_out = np.not_equal(splits, TRAIN)
    return is_held_out & is_among(keys.contents, keys.contents[~is_held_out])


def empty_splits(splits: Splits) -> list[str]:
    """Names the splits that got no list, unless the lists are so few that chance explains it."""
    if len(splits) < _LISTS_TO_FILL_ALL:
        return []
    sizes = np.bincount(splits, minlength=len(SPLITS))
    return [name for name, size in zip(SPLITS, sizes, strict=True) if not size]


def describe_splits(sizes: Mapping[str, int]) -> str:
    return (
        f"{sum(sizes.values()) - sizes['test']:,} to train and calibrate, {sizes['test']:,} to test"
    )
