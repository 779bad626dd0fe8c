"""What became of each field of the input. Every one is either used, or listed as unused."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from pickrank.errors import quote
from pickrank.schema.requests import RankOptions
from pickrank.schema.results import ColumnRow, LayoutRow
from pickrank.schema.unused import probably_meant

# A field's name in the data → what pickrank reads it as.
Roles = Mapping[str, str]

# An object whose keys are ids has no end of names.
_MOST_UNUSED = 100
# What people call our fields. These give hints and nothing more, as each may mean something else.
_USUAL_NAMES = {
    "group": ("user", "user_id", "session", "session_id", "customer_id"),
    "timestamp": ("time", "date", "datetime", "created_at"),
    "base_score": ("score", "bm25"),
    "position": ("rank", "pos"),
    "query_id": ("qid", "search_id", "request_id", "impression_id"),
    "chosen": ("click", "clicked", "picked", "selected"),
    "label": ("rating", "grade", "relevance"),
}
_OURS_FOR = {name: ours for ours, names in _USUAL_NAMES.items() for name in names}


class FieldUse:
    """A record of the fields that were seen, kept apart for each part of the input.

    A part is a format, such as "table", or else "catalogue" or "clicks".
    """

    def __init__(self) -> None:
        self.rows: Counter[str] = Counter()
        # Our name for a column → the user's, where `--column` has renamed it.
        self.theirs: Mapping[str, str] = {}
        # The columns that `--feature` names, which every format uses.
        self.always_used: Roles = {}
        self._used: dict[str, dict[str, str]] = defaultdict(dict)
        self._types: dict[str, dict[str, ColumnRow]] = defaultdict(dict)
        # Each unused field comes with the known one that it seems to be a misspelling of, if any.
        self._unused: dict[str, dict[str, str | None]] = defaultdict(dict)

    def note_type(self, part: str, name: str, how: str, cell: str, value: Any) -> None:
        """Notes how a column was read, with one of its cells and the value that this became."""
        value = None if isinstance(value, float) and math.isnan(value) else value
        row = ColumnRow(name=self.theirs.get(name, name), read_as=how, cell=cell[:80], value=value)
        self._types[part].setdefault(name, row)

    def note_rows(self, part: str, count: int, names: Iterable[str], roles: Roles) -> None:
        self.rows[part] += count
        self.note(part, names, {**self.always_used, **roles} if self.always_used else roles)

    def note(self, part: str, names: Iterable[str], roles: Roles, path: str = "") -> None:
        """Notes some fields, of which those in `roles` are used. `path` says where they nest."""
        used, unused = self._used[part], self._unused[part]
        for name in names:
            if name in roles:
                used[path + name] = roles[name]
            elif path + name not in unused and len(unused) < _MOST_UNUSED:
                absent = () if name in _OURS_FOR else roles.keys() - set(names)
                unused[path + name] = probably_meant(name, absent)

    def misspelt(self) -> list[str]:
        """Describes each unused field whose name is nearly that of a field which would be used."""
        return [
            f"{quote(name)} (did you mean {meant!r}?)"
            for part in self.rows
            for name, meant in self._unused[part].items()
            if meant and name not in self._used[part]
        ]

    def as_rows(self) -> list[LayoutRow]:
        rows: list[LayoutRow] = []
        for part, count in self.rows.items():
            used = self._used[part]
            unused = {
                self.theirs.get(name, name): meant or _hint(name, part, used)
                for name, meant in self._unused[part].items()
                if name not in used
            }
            shown = {self.theirs.get(name, name): role for name, role in used.items()}
            columns = list(self._types[part].values())
            rows.append(
                LayoutRow(format=part, rows=count, used=shown, unused=unused, columns=columns)
            )
        return rows


def as_named(*names: str) -> dict[str, str]:
    """Returns the roles of fields that are read under their own names."""
    return {name: name for name in names}


def describe_unused(unused: Mapping[str, str | None]) -> str:
    hinted = [quote(name) + (f" (for {meant}?)" if meant else "") for name, meant in unused.items()]
    return ", ".join(hinted)


def _hint(path: str, part: str, used: Roles) -> str | None:
    name = path.rpartition(".")[2]
    ours = _OURS_FOR.get(name) if part in ("records", "table") else None
    if ours and ours not in used.values():
        return ours
    # A file of requests may have their options, which are flags of `pickrank rank`.
    options = get_close_matches(name[:100], RankOptions.model_fields, n=1, cutoff=0.85)
    return f"the request option {options[0]}" if options else None
