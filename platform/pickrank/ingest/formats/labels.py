"""The `labels` format has one text and its category in each row.

A row becomes a record without candidates, whose pick is the category. `categories.py` then makes a
catalogue of all the categories.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from pickrank.errors import quote
from pickrank.ingest.column_names import CATEGORY_NAMES, TEXT_NAMES, normalize_name
from pickrank.ingest.draft import Draft, Spool
from pickrank.ingest.field_use import as_named
from pickrank.ingest.formats.listed import Records
from pickrank.ingest.formats.review_file import KIND, filled_in
from pickrank.ingest.job import Job
from pickrank.ingest.problems import LayoutError
from pickrank.ingest.sheet import Sheet
from pickrank.schema.features import NO_VALUE
from pickrank.schema.fields import as_id, as_text, is_sequence, values_in
from pickrank.schema.unused import check_candidates_are_left_out

# Each column's names, in tiers. The first tier that a file has counts, and it must have just one.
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
_GRADE = r"(?i)^([0-4]|true|false|yes|no|.*(relevant|match))$"
# As in [0, 1, 1]. The list [0, 1] may be two categories, unless every row has such a list.
_FLAGS = re.compile(r"\[\s*(?:(?:[01](?:\.0?)?|true|false)(?:[,\s]+|(?=]))){2,}]", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d*)[.,]0")


def is_labelled(names: Collection[str], needs_category: bool) -> bool:
    """Whether columns with these names can be a text and, if one is needed, its category."""
    needed = ("query", "chosen") if needs_category else ("query",)
    return all(any(name in tier for tier in _TIERS[ours] for name in names) for ours in needed)


class Labels(Records):
    """It also checks that the rows are not a table of judgements."""

    def __init__(self, job: Job, name: str) -> None:
        super().__init__(job, name)
        self._is_forced = bool(job.reading.get("format"))
        self._seen = Spool()
        self._roles: dict[str, str] = {}
        self._unused: list[str] = []

    def add(self, sheet: Sheet) -> None:
        if KIND in sheet and self.job.purpose != "rank":
            sheet = filled_in(sheet, self.job)
        if len(sheet):
            super().add(sheet)

    def as_records(self, sheet: Sheet) -> Sheet:
        try:
            self._roles = roles = self._roles_in(sheet)
            if not self._is_forced:
                check_candidates_are_left_out(next(sheet.rows()))
            records = sheet.renamed(roles)
            categories = self._categories(records)
        except ValueError as error:
            raise LayoutError(f"{self.job.where(sheet.places[0])}: {error}") from None
        self.job.problems.fields.note_rows(self.name, len(sheet), sheet.columns, roles)
        self._unused = [n for n in sheet.columns if n and n not in {*roles, *self.job.features}]

        parts = {n: records.cells(f"query_{n}") for n in ("image", "embedding", "features")}
        queries = [as_text(cell) for cell in records.cells("query")]
        if any(f"query_{name}" in records for name in parts):
            rows = zip(queries, *parts.values(), strict=True)
            queries = [dict(zip(("text", *parts), row, strict=True)) for row in rows]
            is_blank = [all(part is None for part in query.values()) for query in queries]
        else:
            is_blank = [query is None for query in queries]
        sheet.refuse(is_blank, "has no text; fill it, or remove the row")
        texts = pl.Series([q if isinstance(q, str) else None for q in queries], dtype=pl.String)
        keys = ["\n".join(sorted(set(map(normalize_name, each or ())))) for each in categories]
        self._seen.add({"text": texts, "category": pl.Series(keys), "place": sheet.places})
        return records.with_columns({"query": queries, "chosen": categories})

    def draft(self) -> Draft:
        """Refuses rows that look like judgements, whose candidates are in an unused column."""
        if not len(seen := self._seen.whole()):
            return super().draft()
        differs = pl.col("category") != pl.col("category").first().over("text")
        texts = seen.drop_nulls().with_columns(differs=differs)
        self.job.note("conflicting_category", texts.filter("differs")["place"].to_numpy())
        recurring = texts.select(pl.col("differs").any().over("text").mean()).item() or 0
        cause = "most texts recur with other labels" if recurring > 0.5 else None
        are_grades = (
            seen["category"].unique().str.split("\n").explode().str.contains(f"{_GRADE}|^$").all()
        )
        if not cause and are_grades and self._roles.keys() & {"query", "question"}:
            cause = "the labels look like grades"
        if cause and self._unused and "chosen" in self._roles.values() and not self._is_forced:
            raise LayoutError(
                f"{self.job.where(seen['place'][0])}: {cause}, so each row may be one candidate of "
                "a query. If so, add --column candidate=NAME or --column candidate_id=NAME for one "
                f"of {quote(self._unused, 200)}. If the labels are categories, add --format labels"
            )
        return super().draft()

    def _roles_in(self, sheet: Sheet) -> dict[str, str]:
        """Returns what each column is read as. One that is blank throughout comes last."""
        roles = as_named("group", "timestamp", "history") | {
            "features": "query_features",
            KIND: "selected",
        }
        names = sheet.columns.keys() - self.job.features
        filled = {n for n in names if any(cell is not None for cell in sheet.column(n))}
        for ours, tiers in _TIERS.items():
            found = ([n for n in tier if n in among] for among in (filled, names) for tier in tiers)
            first, *others = next(filter(None, found), [None])
            if others:
                raise ValueError(
                    f"either of the columns {first!r} and {others[0]!r} could be `{ours}`; say "
                    f"which, as in --column {ours}={first}"
                )
            if first:
                is_media = first.endswith(("embedding", "image"))
                roles[first] = f"query_{first.removeprefix('query_')}" if is_media else ours
        return roles

    def _categories(self, records: Sheet) -> list[list[str] | None]:
        cells = records.nested("chosen")
        written = [str(list(c)) if is_sequence(c) else c for c in cells if c is not None]
        flags = [each for each in written if isinstance(each, str) and _FLAGS.fullmatch(each)]
        if flags and (len(flags) == len(written) or any(f.count(",") > 1 for f in flags)):
            raise ValueError("has a 0 or 1 for each category; list the names of those with 1")
        categories = records.each(cells, _categories_in, "the category")
        # Beside 2.1, the category 2.0 is not the number 2.
        names = {name for each in categories for name in each or ()}
        if records.delimiter and names and all(map(_WHOLE_NUMBER.fullmatch, names)):
            return [each and [name[:-2] for name in each] for each in categories]
        return categories


def _categories_in(cell: Any) -> list[str]:
    """Returns a cell's categories. It may hold one, or a list of several, or one on each line."""
    values = (str(v) if isinstance(v, bool) else v for v in values_in(cell) if v not in (None, ""))
    names = (line.strip() for value in values for line in as_id(value).split("\n"))
    return [name for name in names if name and not NO_VALUE.fullmatch(name)]
