"""The `labels` format has one text and its category in each row.

A row becomes a record without candidates, whose pick is the category. `categories.py` then makes a
catalogue of all the categories.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from pickrank.data.field_use import as_named
from pickrank.data.problems import LayoutError, Problems
from pickrank.data.readers.column_names import (
    CATEGORY_NAMES,
    LIST_FIELDS,
    TEXT_NAMES,
    normalize_name,
)
from pickrank.data.readers.descriptions import NO_VALUE
from pickrank.data.readers.files import Row
from pickrank.data.readers.table import content_in
from pickrank.errors import InputError, quote
from pickrank.schema.fields import as_id, values_in
from pickrank.schema.unused import check_candidates_are_left_out

PART = "labels"
# Each column's names, in tiers. The first tier that a row has counts, and it must have just one.
_TIERS: dict[str, tuple[Sequence[str], ...]] = {
    "query": (
        ("query",),
        ("text",),
        TEXT_NAMES,
        ("query_embedding", "embedding"),
        ("query_image", "image"),
    ),
    "chosen": (("chosen",), ("label_text", "label_name", "category_name"), CATEGORY_NAMES),
    "query_id": (("query_id",), ("id",)),
}
_GRADE = re.compile(r"[0-4]|true|false|yes|no|.*(relevant|match)", re.IGNORECASE)


def is_labelled(names: Collection[str], needs_category: bool) -> bool:
    """Whether columns with these names can be a text and, if one is needed, its category."""
    needed = ("query", "chosen") if needs_category else ("query",)
    return all(any(name in tier for tier in _TIERS[ours] for name in names) for ours in needed)


class LabelsReader:
    """This reader turns rows into records, and checks that they are not a table of judgements."""

    def __init__(self, features: Collection[str], problems: Problems, is_forced: bool) -> None:
        """`is_forced` says that the user named the format, so it is not in doubt."""
        self._problems = problems
        self._is_forced = is_forced
        # Each of our columns → the one that is read as it. Those that lost to it stay unused.
        self._columns: dict[str, str] = {}
        self._features = features
        self._passed_over = set(features)
        # The hash of each text → the hash of its first categories, and how many rows have it.
        self._categories_of: dict[int, int] = {}
        self._rows_of: Counter[int] = Counter()
        self._conflicting_texts: set[int] = set()
        self._are_all_grades = True
        self.first_row: Row | None = None

    def record_of_row(self, row: Row) -> Row:
        cells = row.cells
        self.first_row = self.first_row or row
        try:
            roles = self._roles(cells)
            if not self._is_forced:
                check_candidates_are_left_out(cells)
        except ValueError as error:
            raise LayoutError(f"{row.place}: {error}") from None
        self._problems.fields.note_row(PART, cells, roles)
        record = {ours: cells[name] for name, ours in roles.items() if name in cells}
        query = content_in(record, "query")
        if all(value is None for value in query.values()):
            raise InputError(f"{row.place}: has no text; fill it, or remove the row")
        categories = categories_in(record.get("chosen"), row.place)
        self._compare_with_earlier(row, query.get("text"), categories)
        return row._replace(cells=record | {"query": query, "chosen": categories})

    def finish(self) -> None:
        """Refuses rows that look like judgements, whose candidates are in an unused column."""
        if self._is_forced or not (row := self.first_row) or "chosen" not in self._columns:
            return
        roles = self._roles(row.cells)
        unused = {
            name: cell
            for name, cell in row.cells.items()
            if name and name not in {*roles, *self._features}
        }
        conflicting_rows = sum(self._rows_of[text] for text in self._conflicting_texts)
        if conflicting_rows > self._rows_of.total() / 2:
            cause = "most texts recur with other labels"
        elif self._are_all_grades and self._columns["query"] in ("query", "question"):
            cause = "the labels look like grades"
        else:
            return
        if unused:
            raise LayoutError(
                f"{row.place}: {cause}, so each row may be one candidate of a query. If so, add "
                "--column candidate=NAME or --column candidate_id=NAME for one of "
                f"{quote(list(unused), 200)}. If the labels are categories, add --format labels"
            )

    def _roles(self, names: Collection[str]) -> dict[str, str]:
        roles = as_named(*LIST_FIELDS, "history") | {"features": "query_features"}
        for ours in _TIERS:
            if self._columns.get(ours) not in names:
                self._choose_column(ours, names)
            name = self._columns.get(ours, ours)
            is_media = name.endswith(("embedding", "image"))
            roles[name] = f"query_{name.removeprefix('query_')}" if is_media else ours
        return roles

    def _choose_column(self, ours: str, names: Collection[str]) -> None:
        tiers = [
            [n for n in tier if n in names and n not in self._passed_over] for tier in _TIERS[ours]
        ]
        if not any(tiers):
            return
        first, *others = next(filter(None, tiers))
        if others:
            raise ValueError(
                f"either of the columns {first!r} and {others[0]!r} could be `{ours}`; say "
                f"which, as in --column {ours}={first}"
            )
        self._columns[ours] = first
        self._passed_over.update(name for tier in tiers for name in tier if name != first)

    def _compare_with_earlier(self, row: Row, text: Any, categories: list[str]) -> None:
        self._are_all_grades &= all(map(_GRADE.fullmatch, categories))
        if not isinstance(text, str):
            return
        self._rows_of[hash(text)] += 1
        key = hash(frozenset(map(normalize_name, categories)))
        if self._categories_of.setdefault(hash(text), key) != key:
            self._conflicting_texts.add(hash(text))
            self._problems.note("conflicting_category", row.place)


def categories_in(cell: Any, place: str) -> list[str]:
    """Returns a cell's categories. It may hold one, a list of several, or none."""
    categories = []
    for value in values_in(cell):
        if isinstance(value, bool):
            value = str(value)
        if value is not None and str(value).strip() and not NO_VALUE.fullmatch(str(value)):
            categories.append(as_id(value, place, "the category").strip())
    if len(categories) > 2 and set(categories) <= {"0", "1"}:
        raise LayoutError(
            f"{place}: has a 0 or 1 for each category; list the names of those with 1"
        )
    return categories
