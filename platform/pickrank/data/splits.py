"""Which lists train, and which are held out."""

import math
from collections.abc import Iterable, Mapping
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.contents import Hashes, mix, stable_hashes
from pickrank.data.keys import NO_GROUP, ListKeys, is_among, occurrences
from pickrank.data.lists import Lists
from pickrank.errors import InputError

SplitBy = Literal["auto", "group", "query", "list", "time"]

# The two halves of the calibration lists fit the temperature and the conformal shortlist.
SPLITS = ("train", "validation", "temperature", "conformal", "test")
TRAIN, TEST = SPLITS.index("train"), SPLITS.index("test")
# (L,) each list's split, as an index into `SPLITS`.
Splits = NDArray[np.int8]

# Fixed, like the hash: changing either would train on lists that older versions are tested on.
_UPPER_ENDS = (0.7, 0.8, 0.85, 0.9)
# By time, the shares are of the newest lists only, or a long log would learn weeks late.
_TIME_SPLIT_LISTS = 30_000
# A group with a larger share of the lists would swamp whichever held-out split it fell in.
_HUGE_SHARE = 0.1
_MANY_LISTS = 20
# With fewer lists than this, a split may be empty by chance alone.
_LISTS_TO_FILL_ALL = 200


class Splitter(BaseModel):
    """Splits by a hash of what must stay together, or by time, with the newest as the test."""

    model_config = ConfigDict(frozen=True)

    by: SplitBy = "auto"
    seed: int = 0
    # By time: the last moment of each split but the test, in seconds since 1970.
    last_moments: tuple[float, ...] = ()

    @classmethod
    def fit(cls, by: SplitBy, seed: int, shards: Iterable[Lists]) -> Self:
        if by != "time":
            return cls(by=by, seed=seed)
        times = []
        for lists in shards:
            if (undated := np.isnan(lists.timestamps) & lists.offers_choice).any():
                place = lists.places[undated.argmax()]
                raise InputError(f"{place}: has no `timestamp`; add one, or --set split=auto")
            times.append(lists.timestamps[lists.offers_choice])
        ordered = np.sort(np.concatenate(times)) if any(map(len, times)) else np.zeros(1)
        newest = min(len(ordered), _TIME_SPLIT_LISTS)
        ends = [math.ceil(end * newest - 1e-9) - 1 - newest for end in _UPPER_ENDS]
        return cls(by=by, last_moments=tuple(ordered[ends].tolist()))

    def __call__(self, keys: ListKeys) -> Splits:
        """`keys` are of the whole data, because "auto" looks at how often things recur."""
        if self.by == "time":
            return np.searchsorted(self.last_moments, keys.timestamps).astype(np.int8)
        units = self.units(keys)
        if self.seed:
            units = stable_hashes(f"{self.seed} {unit}".encode() for unit in units)
        return np.searchsorted(_UPPER_ENDS, units / 2.0**64, side="right").astype(np.int8)

    def units(self, keys: ListKeys) -> Hashes:
        """(L,) hashes. Lists with the same one fall in the same split."""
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
        recurs = occurrences(keys.queries) >= np.where(may_be_one_list, _MANY_LISTS, 2)
        return np.select([is_user, recurs], [keys.groups, singly], keys.queries)


def in_huge_group(keys: ListKeys) -> NDArray[np.bool_]:
    """(L,) whether a list's group is too large to be held out whole, such as `guest`."""
    sizes = occurrences(keys.groups)
    is_huge = (sizes > _HUGE_SHARE * len(keys)) & (sizes >= min(_MANY_LISTS, len(keys) / 2))
    return np.asarray(is_huge & (keys.groups != NO_GROUP))


def repeats_training(keys: ListKeys, splits: Splits) -> NDArray[np.bool_]:
    """(L,) the held-out lists that have the query, candidates and picks of a training list."""
    is_held_out = np.not_equal(splits, TRAIN)
    return is_held_out & is_among(keys.contents, keys.contents[~is_held_out])


def empty_splits(splits: Splits) -> list[str]:
    """The names of those that got no list, although the lists are enough for all."""
    if len(splits) < _LISTS_TO_FILL_ALL:
        return []
    sizes = np.bincount(splits, minlength=len(SPLITS))
    return [name for name, size in zip(SPLITS, sizes, strict=True) if not size]


def describe_splits(sizes: Mapping[str, int]) -> str:
    return (
        f"{sizes['train']:,} to train on, {sizes['validation']:,} to stop on, "
        f"{sizes['temperature'] + sizes['conformal']:,} to calibrate, {sizes['test']:,} to test"
    )
