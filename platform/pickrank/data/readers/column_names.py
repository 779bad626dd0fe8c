"""Column names: their spelling, the user's own names for them, and the format that they imply."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from pickrank.errors import InputError, quote, suggest

# The first set of columns that a row has all of decides its format.
_SIGNATURES = [
    ("records", {"candidates"}),
    ("metarank", {"event", "timestamp"}),
    ("ubi", {"user_query"}),
    ("ubi", {"action_name"}),
    ("trl", {"chosen", "rejected"}),
    ("trl", {"prompt", "completion"}),
    ("triplets", {"positive", "negative"}),
    ("triplets", {"positive", "negative_1"}),
    *(("table", {f"candidate{part}"}) for part in ("", "_id", "_image", "_embedding")),
]
FORMATS = tuple(dict.fromkeys(name for name, _ in _SIGNATURES))

NUMBERS = frozenset({"label", "position", "base_score", "propensity"})
VECTORS = frozenset({"embedding", "query_embedding", "candidate_embedding"})
OURS = frozenset(
    {"query_id", "query", "query_image", "group", "timestamp", "anchor", "id", "text", "image"}
).union(NUMBERS, VECTORS, *(columns for _, columns in _SIGNATURES))


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """ " Query ID" → "query_id"."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


@lru_cache(maxsize=256)
def format_of(columns: tuple[str, ...]) -> str | None:
    return next((name for name, needed in _SIGNATURES if needed.issubset(columns)), None)


def unknown_format(columns: Collection[str], place: str) -> InputError:
    return InputError(
        f"{place}: has the columns {quote(list(columns), 200)}, which fit no format; a record has "
        "`query` and `candidates`, and a table has query_id, query, candidate and chosen. "
        "--column ours=theirs names yours"
    )


class Renamer:
    """Gives columns our names."""

    def __init__(self, columns: Mapping[str, str] | None) -> None:
        self.theirs = {normalize_name(ours): normalize_name(name) for ours, name in (columns or {}).items()}
        for ours in self.theirs.keys() - OURS:
            cure = suggest(ours, sorted(OURS))
            raise InputError(f"--column {ours}=…: pickrank has no such column; {cure}")
        self._used: set[str] = set()
        self._names = lru_cache(maxsize=256)(self._names_of)

    def __call__(self, cells: Mapping[Any, Any], place: str) -> dict[str, Any]:
        values = list(cells.values())
        return {name: values[index] for name, index in self.names(tuple(cells), place).items()}

    def names(self, columns: tuple[Any, ...], place: str) -> dict[str, int]:
        """Each name, and the index of the column that it stands for."""
        try:
            return self._names(columns)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None

    def field(self, ours: str, fields: Collection[str]) -> str | None:
        """Which of an event's own fields stands for our column."""
        if (name := self.theirs.get(ours, ours)) not in fields:
            return None
        self._used.add(ours)
        return name

    def check_all_used(self) -> None:
        for ours in sorted(self.theirs.keys() - self._used):
            raise InputError(f"--column {ours}={self.theirs[ours]}: the data has no such column")

    def _names_of(self, columns: tuple[Any, ...]) -> dict[str, int]:
        index_of: dict[str, int] = {}
        for index, column in enumerate(columns):
            if (name := normalize_name(str(column))) in index_of and name in OURS:
                raise ValueError(f"two columns are named {quote(name)}; remove one")
            index_of[name] = index
        taken = {ours: found for ours in self.theirs if (found := self.field(ours, index_of))}
        kept = {name: index for name, index in index_of.items() if name not in taken.values()}
        return kept | {ours: index_of[name] for ours, name in taken.items()}
