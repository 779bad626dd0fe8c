"""The `labels` format has one text and its category in each row.

A row becomes a record without candidates, whose pick is the category. `categories.py` then makes a
catalogue of all the categories.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from pickrank.data.field_use import as_named
from pickrank.data.problems import LayoutError, Problems
from pickrank.data.readers.column_names import CATEGORY_NAMES, LIST_FIELDS, TEXT_NAMES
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


def is_labelled(names: Collection[str], needs_category: bool) -> bool:
    """Whether columns with these names can be a text and, if one is needed, its category."""
    needed = ("query", "chosen") if needs_category else ("query",)
    return all(any(name in tier for tier in _TIERS[ours] for name in names) for ours in needed)


class LabelsReader:
    """This reader turns rows into records, and checks that they are not a table of judgements."""

    def __init__(self, problems: Problems, is_forced: bool) -> None:
        """`is_forced` says that the user named the format, so it is not in doubt."""
        self._problems = problems
        self._is_forced = is_forced
        self._roles = lru_cache(maxsize=256)(self._roles_of)
        # Columns that lost to another. They stay unused in a row that lacks the other.
        self._passed_over: set[str] = set()
        # The hash of each text → the hash of its first categories.
        self._categories_of: dict[int, int] = {}
        self._rows = self._conflicts = 0
        self._first_conflict: Row | None = None

    def record_of_row(self, row: Row) -> Row:
        cells = row.cells
        try:
            roles = self._roles(tuple(cells))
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
        """Refuses a file whose texts often recur with another label, as judged queries do."""
        row = self._first_conflict
        if self._is_forced or row is None or self._conflicts < self._rows / 8:
            return
        if unused := [
            name for name in row.cells if name and name not in self._roles(tuple(row.cells))
        ]:
            raise LayoutError(
                f"{row.place}: texts recur with other labels, so each row may be one candidate of "
                f"a query. If so, add --column candidate=NAME or --column candidate_id=NAME for "
                f"one of {quote(unused, 200)}. If the labels are categories, add --format labels"
            )

    def _roles_of(self, names: tuple[str, ...]) -> dict[str, str]:
        roles = as_named(*LIST_FIELDS)
        for ours, tiers in _TIERS.items():
            present = [
                [n for n in tier if n in names and n not in self._passed_over] for tier in tiers
            ]
            first, *others = next(filter(None, present), [ours])
            if others:
                raise ValueError(
                    f"either of the columns {first!r} and {others[0]!r} could be `{ours}`; say "
                    f"which, as in --column {ours}={first}"
                )
            self._passed_over.update(name for tier in present for name in tier if name != first)
            is_media = first.endswith(("embedding", "image"))
            roles[first] = f"query_{first.removeprefix('query_')}" if is_media else ours
        return roles

    def _compare_with_earlier(self, row: Row, text: Any, categories: list[str]) -> None:
        self._rows += 1
        if not isinstance(text, str):
            return
        key = hash(frozenset(category.casefold() for category in categories))
        if self._categories_of.setdefault(hash(text), key) != key:
            self._conflicts += 1
            self._first_conflict = self._first_conflict or row
            self._problems.note("conflicting_category", row.place)


def categories_in(cell: Any, place: str) -> list[str]:
    """Returns a cell's categories. It may hold one, a list of several, or none."""
    categories = []
    for value in values_in(cell):
        if isinstance(value, bool):
            value = str(value)
        if value is not None and str(value).strip() and not NO_VALUE.fullmatch(str(value)):
            categories.append(as_id(value, place, "the category").strip())
    return categories
