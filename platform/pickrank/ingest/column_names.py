"""Column names decide a file's format, once they are normalized and renamed.

As in `--column ours=theirs`, "ours" is pickrank's name for a column and "theirs" is the user's.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from pickrank.errors import InputError, quote, suggest
from pickrank.ingest.draft import NUMBERS
from pickrank.ingest.problems import LayoutError

# Each entry is a format and the columns that identify it. The first that a file has in full wins.
_SIGNATURES = [
    ("letor", {"letor_grade"}),
    ("records", {"candidates"}),
    ("metarank", {"event", "timestamp"}),
    ("ubi", {"user_query"}),
    ("ubi", {"action_name"}),
    ("ubi", {"query_response_hit_ids"}),
    ("trl", {"chosen", "rejected"}),
    ("trl", {"prompt", "completion"}),
    ("triplets", {"positive", "negative"}),
    ("triplets", {"positive", "negative_1"}),
    ("triplets", {"positive", "negatives"}),
    ("triplets", {"positives", "negatives"}),
    ("triplets", {"pos", "neg"}),
    ("table", {"candidate"}),
    ("table", {"candidate_id"}),
    ("table", {"candidate_image"}),
    ("table", {"candidate_embedding"}),
]
# Rows that fit none of those may be `labels`, whose two columns go by many names.
FORMATS = (*dict.fromkeys(name for name, _ in _SIGNATURES), "labels", "interactions")
TEXT_NAMES = ["text", "utterance", "sentence", "message", "question", "body", "content"]
TEXT_NAMES += ["description", "ticket", "request", "review", "comment"]
CATEGORY_NAMES = ["category", "label", "intent", "class", "topic", "tag", "queue", "department"]
CATEGORY_NAMES += ["team", "categories", "labels", "intents", "tags"]

# The columns that `--column` can name.
OURS = frozenset({"query_id", "query", "query_image", "query_embedding", "query_features"})
OURS |= {"group", "timestamp", "history", "anchor", "position", "features", *NUMBERS}
OURS |= {"id", "text", "image", "images", "embedding", "value"}
OURS = OURS.union(*(columns for _, columns in _SIGNATURES[1:]))
# A header is found by these, within so many lines.
_KNOWN_NAMES, TITLE_LINES = OURS.union(TEXT_NAMES, CATEGORY_NAMES), 30
_OF_ITEMS = ("id", "text", "image", "embedding", "candidate")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Writes a name in snake case, so that " Query ID" becomes "query_id"."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def format_of(columns: Collection[str]) -> str | None:
    """Returns the name of the format that these columns identify, or None if they fit none."""
    for name, needed in _SIGNATURES:
        if needed.issubset(columns):
            return name
    return None


def distinct_names(names: Sequence[str]) -> list[str]:
    """Adds its column's number to each name that an earlier column has, so that none is lost."""
    first_of: dict[str, int] = {}
    return [
        name if first_of.setdefault(name, index) == index else f"{name} (column {index + 1})"
        for index, name in enumerate(names)
    ]


def header_among(rows: Sequence[list[str]], rename: "Renamer", origin: str) -> tuple[int, bool]:
    """Returns which of a file's first rows is its header, and whether that is one column of texts.

    It is the first row with two columns that pickrank knows, or else with one, or else the first
    that is as wide as the next. Any rows above it are a title.
    """
    found = None
    for at, cells in enumerate(rows):
        known = _KNOWN_NAMES.intersection(rename.names(tuple(cells), f"{origin} {at + 1}"))
        if len(known) > 1:
            return at, False
        if known and len(cells) > 1 and found is None:
            found = at
    first = next((at for at, cells in enumerate(rows) if cells), 0)
    # Texts to rank need no second column.
    if (
        len(rows[first]) == 1
        and {"query", *TEXT_NAMES} & rename.names(tuple(rows[first]), origin).keys()
    ):
        return first, True
    wide = (
        at
        for at, (cells, below) in enumerate(pairwise(rows))
        if len(cells) >= max(len(below), 2) and below
    )
    return next(wide, first) if found is None else found, False


def unknown_format(columns: Collection[str], place: str) -> LayoutError:
    return LayoutError(
        f"{place}: has the columns {quote(list(columns), 300)}, which fit no format. For texts "
        "with their categories, add --column query=NAME --column chosen=NAME. For one candidate a "
        "row, add --column candidate=NAME too, and --column query_id=NAME if queries recur. For "
        "who picked what and when, add --column group=NAME, chosen=NAME and timestamp=NAME. A "
        "record has `query` and `candidates`, and a pair has `prompt`, `chosen` and `rejected`. "
        "A CSV file needs a header"
    )


class Renamer:
    """A renamer normalizes column names, and applies the user's `--column ours=theirs` flags.

    A flag with nothing after its `=` says that no column is to be read as that one of ours.
    It remembers which flags matched a column, so that a mistyped one can be reported.
    """

    def __init__(self, columns: Mapping[str, str] | None) -> None:
        self.theirs: dict[str, str] = {}
        for ours, theirs in (columns or {}).items():
            self.theirs[normalize_name(ours)] = normalize_name(theirs)
        for ours in self.theirs.keys() - OURS:
            cure = suggest(ours, sorted(OURS))
            raise InputError(f"--column {ours}=…: pickrank has no such column; {cure}")
        self._used = {ours for ours, theirs in self.theirs.items() if not theirs}
        self._data_flags = self.theirs

    def for_items(self) -> "Renamer":
        """Returns a catalogue's renamer, in which `--column query=text` must rename nothing."""
        flags = self.theirs.items()
        renamer = Renamer({ours: name for ours, name in flags if ours.startswith(_OF_ITEMS)})
        renamer._used, renamer._data_flags = self._used, self.theirs
        return renamer

    def of_data(self, ours: str) -> str:
        """Returns the name that one of our columns has in DATA."""
        return self._data_flags.get(ours, ours)

    def names(self, columns: tuple[Any, ...], place: str) -> dict[str, int]:
        """Maps each name, after renaming, to the index of its column."""
        try:
            return self._names_of(columns)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None

    def field(self, ours: str, fields: Collection[str]) -> str | None:
        """Returns the name that our column has among `fields`, or None if it is not there."""
        name = self.theirs.get(ours, ours)
        if not name or name not in fields:
            return None
        self._used.add(ours)
        return name

    def check_all_used(self) -> None:
        """Raises an error if a `--column` flag has matched nothing in the data read so far."""
        for ours in sorted(self.theirs.keys() - self._used):
            raise InputError(f"--column {ours}={self.theirs[ours]}: the data has no such column")

    def _names_of(self, columns: tuple[Any, ...]) -> dict[str, int]:
        names = [normalize_name(str(column)) for column in columns]
        for name, count in Counter(names).items():
            if count > 1 and name in OURS:
                raise ValueError(f"two columns are named {quote(name)}; remove one")
        index_of = {name: index for index, name in enumerate(distinct_names(names))}

        renamed = {}
        for ours in self.theirs:
            theirs = self.field(ours, index_of)
            if theirs:
                renamed[ours] = index_of[theirs]
        kept = {}
        for name, index in index_of.items():
            if index not in renamed.values():
                is_displaced = name in renamed or self.theirs.get(name) == ""
                kept[f"{name} (set aside)" if is_displaced else name] = index
        return kept | renamed
