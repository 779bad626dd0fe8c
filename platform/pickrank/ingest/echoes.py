"""Finding the feedback that repeats a table of interactions, where a pick would see itself."""

from functools import cached_property

import numpy as np
import polars as pl

from pickrank.data.columns import Marks
from pickrank.data.hashing import id_hashes, mix
from pickrank.data.lists import Lists

# A table may have only the day, and in any time zone.
_SECONDS_APART = 36 * 3_600


class LoggedPicks:
    """Who picked what and when in the tables. All are added before any feedback is compared."""

    def __init__(self) -> None:
        self._parts: list[pl.DataFrame] = []

    def add(self, lists: Lists) -> None:
        if lists.is_retrieved.any():
            self._parts.append(_picks_of(lists.where(lists.is_retrieved)).select("pick", "time"))

    def marks_echoes(self, lists: Lists) -> Marks:
        """Marks the lists with a pick that the same user made in a table at about that time."""
        marks = np.zeros(len(lists), bool)
        if self._parts:
            near = (
                _picks_of(lists)
                .sort("time")
                .join_asof(
                    self._all,
                    on="time",
                    by="pick",
                    strategy="nearest",
                    tolerance=_SECONDS_APART,
                    check_sortedness=False,
                )
            )
            marks[near.drop_nulls("is_logged")["row"].to_numpy()] = True
        return marks

    @cached_property
    def _all(self) -> pl.DataFrame:
        return pl.concat(self._parts).sort("time").with_columns(is_logged=True)


def _picks_of(lists: Lists) -> pl.DataFrame:
    is_known = lists.groups.astype(bool) & ~np.isnan(lists.timestamps)
    rows = lists.list_of[members := np.flatnonzero(lists.picked & is_known[lists.list_of])]
    picks = mix(id_hashes(lists.groups[rows]), id_hashes(lists.ids[members]))
    return pl.DataFrame({"row": rows, "pick": picks, "time": lists.timestamps[rows]})
