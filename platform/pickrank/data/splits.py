"""Which lists train, and which are held out."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from pickrank.data.contents import Hashes, Indices, stable_hashes
from pickrank.data.lists import Lists
from pickrank.errors import InputError

SplitBy = Literal["group", "query", "time"]

# Fixed, like the hash: changing either would train on lists that older versions are tested on.
_UPPER_ENDS = (0.7, 0.8, 0.85, 0.9)
# By time, the shares are of the newest lists only, or a long log would learn weeks late.
_TIME_SPLIT_LISTS = 30_000


class Splits(NamedTuple):
    """Rows of some lists. The two calibration halves fit the temperature and the shortlist."""

    train: Indices
    validation: Indices
    temperature: Indices
    conformal: Indices
    test: Indices


class Splitter(BaseModel):
    """By a hash of the group (else of the query), or by time, with the newest lists as the test."""

    model_config = ConfigDict(frozen=True)

    by: SplitBy = "group"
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
                raise InputError(f"{place}: has no `timestamp`; add one, or do not split by time")
            times.append(lists.timestamps[lists.offers_choice])
        ordered = np.sort(np.concatenate(times)) if any(map(len, times)) else np.zeros(1)
        newest = min(len(ordered), _TIME_SPLIT_LISTS)
        ends = [math.ceil(end * newest - 1e-9) - 1 - newest for end in _UPPER_ENDS]
        return cls(by=by, last_moments=tuple(ordered[ends].tolist()))

    def __call__(self, lists: Lists) -> Splits:
        """Lists that offer no choice are in no split."""
        if self.by == "time":
            part = np.searchsorted(self.last_moments, lists.timestamps)
        else:
            keys = group_keys(lists) if self.by == "group" else lists.queries.keys()[lists.query_of]
            if self.seed:
                keys = stable_hashes(f"{self.seed} {key}".encode() for key in keys)
            part = np.searchsorted(_UPPER_ENDS, keys / 2.0**64, side="right")
        part[~lists.offers_choice] = -1
        return Splits(*(np.flatnonzero(part == index) for index in range(len(Splits._fields))))


def group_keys(lists: Lists) -> Hashes:
    """(L,) a hash of each list's group, or else of its query."""
    keys = lists.queries.keys()[lists.query_of]
    grouped = np.flatnonzero([bool(group) for group in lists.groups])
    keys[grouped] = stable_hashes(group.encode() for group in lists.groups[grouped])
    return keys
