"""The reading options let a user say what the columns of their data leave open."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

# A file, folder, glob or URI; a DataFrame; rows in memory; or a list of several of these.
Data = str | PathLike[str] | Iterable[Any]

# What data is read for. Only "learn" adds to the catalogue, and "rank" leaves nothing out.
Purpose = Literal["learn", "measure", "rank"]

# The actions in an event log that count as picks, unless the user names others.
PICK_ACTIONS = ("click", "pick", "select", "add_to_cart", "cart", "purchase", "watch", "like")


class Reading(TypedDict, total=False):
    """These options say how to read data. Each has a flag, which `docs/data.md` explains."""

    format: str | None
    # Our name for a column → its name in the data.
    columns: Mapping[str, str] | None
    # The columns that are features.
    features: Sequence[str] | None
    clicks: Data | None
    catalogue: Data | None
    pick_actions: Sequence[str] | None
    dates: str | None
    decimal: str | None
    encoding: str | None
    skip_bad: bool
