"""What a user may say about their data, where its columns do not settle it."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict

# A file, folder, glob or URI; a pandas DataFrame; rows in memory; or a list of several of these.
Data = str | PathLike[str] | Iterable[Any]

PICK_ACTIONS = ("click", "pick", "select", "add_to_cart", "cart", "purchase", "watch", "like")


class Reading(TypedDict, total=False):
    """Each is a flag of the same name. `docs/data.md` explains them."""

    format: str | None
    # Our name for a column → its name in the data.
    columns: Mapping[str, str] | None
    clicks: Data | None
    catalogue: Data | None
    pick_actions: Sequence[str] | None
    dates: str | None
    skip_bad: bool
