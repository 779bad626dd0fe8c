"""Which lists train, and which are held out."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pickrank.data.lists import Indices, Lists, stable_hashes
from pickrank.errors import InputError

SplitBy = Literal["group", "query", "time"]

# Fixed, like the hash: changing either would train on lists that older versions are tested on.
_UPPER_ENDS = (0.7, 0.8, 0.85, 0.9)


class Splits(NamedTuple):
    """Rows of the lists. The two calibration halves fit the temperature and the shortlist."""

    train: Indices
    validation: Indices
    temperature: Indices
    conformal: Indices
    test: Indices


def split(lists: Lists, by: SplitBy = "group", seed: int = 0) -> Splits:
    """By a hash of the group (else of the query), or by time, with the newest lists as the test."""
    position = _by_time(lists) if by == "time" else _by_hash(lists, by, seed)
    part = np.searchsorted(_UPPER_ENDS, position, side="right")
    return Splits(*(np.flatnonzero(part == index) for index in range(len(Splits._fields))))


def _by_hash(lists: Lists, by: SplitBy, seed: int) -> NDArray[np.float64]:
    keys = lists.queries.keys()[lists.query_of]
    if by == "group":
        grouped = np.flatnonzero([bool(group) for group in lists.groups])
        keys[grouped] = stable_hashes(group.encode() for group in lists.groups[grouped])
    if seed:
        keys = stable_hashes(f"{seed} {key}".encode() for key in keys)
    return keys / 2.0**64


def _by_time(lists: Lists) -> NDArray[np.float64]:
    if (undated := np.isnan(lists.timestamps)).any():
        place = lists.places[undated.argmax()]
        raise InputError(f"{place}: has no `timestamp`; add one, or do not split by time")
    # Lists of the same moment stay together.
    return np.searchsorted(np.sort(lists.timestamps), lists.timestamps) / len(lists)
