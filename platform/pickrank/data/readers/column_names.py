"""Column names decide a row's format, once they are normalized and renamed.

As in `--column ours=theirs`, "ours" is pickrank's name for a column and "theirs" is the user's.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from pickrank.data.columns import FLOAT32, FLOAT64
from pickrank.data.lists import LIST_COLUMNS, Lists
from pickrank.data.problems import LayoutError
from pickrank.errors import InputError, quote, suggest
from pickrank.schema.records import Record

# Each entry is a format and the columns that identify it. The first that a row has in full wins.
_SIGNATURES = [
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
FORMATS = (*dict.fromkeys(name for name, _ in _SIGNATURES), "labels")
TEXT_NAMES = ["text", "utterance", "sentence", "message", "question", "body", "content"]
TEXT_NAMES += ["description", "ticket", "request", "review", "comment"]
CATEGORY_NAMES = ["category", "label", "intent", "class", "topic", "tag", "queue", "department"]
CATEGORY_NAMES += ["team", "categories", "labels", "intents", "tags"]

# The columns of `Lists` that a table gives under their own names. The two ids are read apart.
_PLAIN = [
    column for column in LIST_COLUMNS if column not in (Lists.query_ids, Lists.ids, Lists.histories)
]
LIST_FIELDS = [str(c.field) for c in _PLAIN if c.level == "list" and c.field in Record.model_fields]
CANDIDATE_FIELDS = [str(c.field) for c in _PLAIN if c.level == "candidate" and c.field]
_NUMBER_FIELDS = {
    str(c.field) for c in _PLAIN if c.kind in (FLOAT32, FLOAT64) and c is not Lists.timestamps
}

# In a CSV file, the cells of these columns are parsed as numbers or as vectors.
NUMBERS = frozenset({"position", *_NUMBER_FIELDS.intersection(LIST_FIELDS + CANDIDATE_FIELDS)})
VECTORS = frozenset({"embedding", "query_embedding", "candidate_embedding"})
IDS = frozenset({"id", "query_id", "candidate_id", "group", "chosen"})
# These are the columns that `--column` can name.
OURS = frozenset(
    {
        "query_id",
        "query",
        "query_image",
        "query_features",
        "history",
        "anchor",
        "id",
        "text",
        "image",
        "images",
    }
)
OURS = OURS.union(LIST_FIELDS, CANDIDATE_FIELDS, NUMBERS, VECTORS, *(c for _, c in _SIGNATURES))
# A CSV file's header is found by these.
KNOWN_NAMES = OURS.union(TEXT_NAMES, CATEGORY_NAMES)
_OF_ITEMS = ("id", "text", "image", "embedding", "candidate")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Writes a name in snake case, so that " Query ID" becomes "query_id"."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


@lru_cache(maxsize=256)
def format_of(columns: tuple[str, ...]) -> str | None:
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


def unknown_format(columns: Collection[str], place: str) -> LayoutError:
    return LayoutError(
        f"{place}: has the columns {quote(list(columns), 300)}, which fit no format. For texts "
        "with their categories, add --column query=NAME --column chosen=NAME. For one candidate a "
        "row, add --column candidate=NAME too, and --column query_id=NAME if queries recur. A "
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
        # Most rows have the same columns as the row before.
        self._names = lru_cache(maxsize=256)(self._names_of)

    def for_items(self) -> "Renamer":
        """Returns a catalogue's renamer, in which `--column query=text` must rename nothing."""
        flags = self.theirs.items()
        renamer = Renamer({ours: name for ours, name in flags if ours.startswith(_OF_ITEMS)})
        renamer._used, renamer._data_flags = self._used, self.theirs
        return renamer

    def of_data(self, ours: str) -> str:
        """Returns the name that one of our columns has in DATA."""
        return self._data_flags.get(ours, ours)

    def __call__(self, cells: Mapping[Any, Any], place: str) -> dict[str, Any]:
        """Returns a row's cells under our names."""
        values = list(cells.values())
        index_of = self.names(tuple(cells), place)
        return {name: values[index] for name, index in index_of.items()}

    def names(self, columns: tuple[Any, ...], place: str) -> dict[str, int]:
        """Maps each name, after renaming, to the index of its column."""
        try:
            return self._names(columns)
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
