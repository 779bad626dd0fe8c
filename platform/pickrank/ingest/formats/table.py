"""The `table` format has one row for each candidate. Rows with the same query id form a list.

A table with no such column, such as one of judgements, has one list for each query and group.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from pydantic import TypeAdapter, ValidationError

from pickrank.errors import quote
from pickrank.ingest.draft import (
    FEATURE,
    NUMBERS,
    QUERY,
    Draft,
    Spool,
    column_of,
    feature_names,
    with_fault,
)
from pickrank.ingest.field_use import as_named
from pickrank.ingest.files.letor import GRADE
from pickrank.ingest.formats.listed import Format
from pickrank.ingest.item_columns import (
    candidate_columns,
    feature_columns,
    is_flat,
    items_in,
    overlaid,
)
from pickrank.ingest.job import Job
from pickrank.ingest.problems import LayoutError
from pickrank.ingest.sheet import Sheet, as_series
from pickrank.ingest.values.ids import with_ids
from pickrank.ingest.values.typed import Types
from pickrank.schema.features import NO_VALUE
from pickrank.schema.fields import as_text
from pickrank.schema.records import Candidate, Item
from pickrank.schema.unused import check_query_is_left_out

_SUFFIXES = "image", "embedding", "features"
_OF_LIST = "query_id", "group", "timestamp", "history"
ROLES = as_named(*_OF_LIST, *NUMBERS, "position", "chosen", "candidate_id", "features")
ROLES |= as_named(
    *(
        side + end
        for side in ("query", "candidate")
        for end in ("", "_image", "_embedding", "_features")
    )
)
_FLAG = TypeAdapter(bool)
_SEVERAL = "so these are several lists; tell them apart with --column query_id=NAME"
_ROWS_FOR_PROOF = 10_000


class Table(Format):
    """It collects a table's rows, which may come in any order, into their lists."""

    def __init__(self, job: Job, name: str) -> None:
        super().__init__(job, name)
        self._rows = Spool()
        self._has_ids: bool | None = None
        # Whether the lists have a query with some content, which none may then lack.
        self._has_queries = False

    def add(self, sheet: Sheet) -> None:
        self.job.problems.fields.note_rows(self.name, len(sheet), sheet.columns, ROLES)
        if self._has_ids is None:
            self._check_layout(sheet)
        self.add_rows(sheet, self.job.features)

    def add_rows(self, sheet: Sheet, features: list[str]) -> None:
        """Adds rows that have a table's columns, and those features."""
        self._has_ids = "query_id" in sheet if self._has_ids is None else self._has_ids
        self._has_queries |= "query" in sheet
        own = as_named(*NUMBERS, "features") | {"candidate_id": "id"}
        items = self._side(sheet, "candidate", own)
        named = feature_columns(sheet.renamed(as_named(*features)), self.job)
        columns = overlaid(named, candidate_columns(items, self.job))
        columns |= self.list_columns(sheet, self._side(sheet, "query", {}))
        if "chosen" in sheet:
            columns["picked"] = picks_in(sheet, "chosen")
        if "position" in sheet:
            columns["position"] = sheet.untyped("position", str)
        self._rows.add(columns | {"place": pl.Series(sheet.places)} | sheet.fault_columns())

    def _side(self, sheet: Sheet, side: str, more: dict[str, str]) -> Sheet:
        """Returns the queries or the candidates, from `side`, `{side}_image` and so on."""
        given = sheet.renamed({f"{side}_{part}": part for part in _SUFFIXES} | more)
        if side not in sheet or is_flat(sheet, side):
            inner = sheet.renamed({side: "text"})
        else:
            inner = items_in(sheet, list(map(as_text, sheet.cells(side))), side)
            schema = Item if side == "query" else Candidate
            self.note(inner.columns, as_named(*schema.model_fields), f"{side}.")
        return replace(inner, columns={**inner.columns, **given.columns})

    def _check_layout(self, sheet: Sheet) -> None:
        theirs, place = self.job.rename.theirs, self.job.where(sheet.places[0])
        unused = sheet.without({"", *ROLES, *self.job.features})
        # Picks, unlike judgements, come from many lists with one query, which must stay apart.
        is_unkeyed = "query_id" not in sheet and "chosen" in sheet and theirs.get("query_id") != ""
        if is_unkeyed and unused.columns:
            raise LayoutError(
                f"{place}: has no query_id, but one of {quote(list(unused.columns), 200)} could be "
                "that; add --column query_id=NAME, or a bare --column query_id= if each query is "
                "one list"
            )
        try:
            if "query" not in sheet and theirs.get("query") != "":
                check_query_is_left_out(next(unused[np.arange(1)].rows()))
        except ValueError as error:
            raise LayoutError(f"{place}: {error}, or add --column query=NAME") from None

    def draft(self) -> Draft:
        is_text = bool(self.delimiter)
        rows = with_ids(self._rows.whole(), "query_id", "group", "id", is_text=is_text)
        rows = self._with_positions(with_ids(rows, f"{QUERY}text", is_text=False))
        rows = self._without_repeats(self._keyed(rows))
        rows = rows.rename(
            {FEATURE + name: QUERY + FEATURE + name for name in self._of_query(rows)}
        )
        if any(FEATURE + name in rows for name in self.job.features):
            rows = rows.with_columns(has_features=True)
        shared = [n for n in rows.columns if n in _OF_LIST or n.startswith(QUERY)]
        is_answered = column_of(rows, "picked", pl.Boolean).is_not_null()
        lists = (
            rows.with_columns(is_answered=is_answered)
            .group_by("list", maintain_order=True)
            .agg(
                *(pl.col(name).first(ignore_nulls=True) for name in shared),
                pl.col("place").first(),
                pl.col("is_answered").any(),
                length=pl.len().cast(pl.Int64),
            )
        )
        lists = lists.with_columns(start=pl.col("length").cum_sum() - pl.col("length"))
        list_of = lists["list"].to_numpy().searchsorted(rows["list"].to_numpy())
        rows = self._with_faults(rows, lists, list_of, shared)
        if self._has_queries:
            has_query = pl.any_horizontal(
                False, *(pl.col(n).is_not_null() for n in shared if n.startswith(QUERY))
            )
            lists = with_fault(lists, ~has_query, pl.lit("its list has no query; fill `query`"))
        if "picked" in rows and "label" not in rows:
            # A join with clicks leaves blanks where nothing was reported, which is not a no.
            lists = lists.with_columns(is_silent=~pl.col("is_answered"))
        lists = _without_torn_lists(lists, rows, list_of)
        order = np.lexsort(
            [*([rows["position"].to_numpy()] if "position" in rows else []), list_of]
        )
        return Draft(lists, rows.drop(*shared, "list", "position", strict=False), order)

    def _with_positions(self, rows: pl.DataFrame) -> pl.DataFrame:
        if "position" not in rows:
            return rows
        numbers = Types(self.job, self.delimiter, self.name, rows.select("position"))(
            rows["position"]
        )
        is_bad = rows["position"].is_not_null() & ~pl.Series(np.isfinite(numbers))
        rows = with_fault(rows, is_bad, pl.format("position: '{}' is not a number", "position"))
        return rows.with_columns(position=pl.Series(numbers).fill_nan(None))

    def _keyed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds the column `list`, which is the number of the list's first row."""
        keys = ["query_id"]
        if not self._has_ids:
            keys = [name for name in rows.columns if name.startswith(QUERY)]
            why = "has a query_id, but the first row has none; fill it"
            rows = with_fault(rows, column_of(rows, "query_id").is_not_null(), pl.lit(why))
        has_key = pl.any_horizontal(False, *(pl.col(name).is_not_null() for name in keys))
        why = (
            "query_id is missing; fill it"
            if self._has_ids
            else "has neither a query nor a query_id; fill one"
        )
        rows, number = with_fault(rows, ~has_key, pl.lit(why)), pl.col("list")
        keys += ["group"] if "group" in rows and not self._has_ids else []
        first = number.first().over(keys) if keys else number
        return rows.with_row_index("list").with_columns(
            pl.when(has_key).then(first).otherwise(number)
        )

    def _without_repeats(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Drops the rows that were logged twice. Only a position or an id shows that."""
        has_feedback = "picked" in rows or "label" in rows
        key = "position" if "position" in rows else "id"
        if not self._has_ids or (key == "id" and has_feedback):
            return rows
        may_repeat = pl.struct("list", key).is_duplicated() & pl.col(key).is_not_null()
        same = pl.struct(pl.exclude("place", "raw"))
        places = rows.filter(may_repeat).filter(~same.is_first_distinct())["place"]
        self.job.note("repeated_event", places.to_numpy())
        return rows.filter(~pl.col("place").is_in(places.implode())) if len(places) else rows

    def _of_query(self, rows: pl.DataFrame) -> list[str]:
        """Returns the named features that never differ within a list, and so describe its query."""
        of_query, of_candidate = self.job.known

        def is_constant(rows: pl.DataFrame, cells: pl.Expr) -> bool:
            return bool(rows.select(cells.eq_missing(cells.first().over("list")).all()).item())

        found = []
        for name in self.job.features:
            cells = pl.col(FEATURE + name)
            if FEATURE + name not in rows or QUERY + FEATURE + name in rows or name in of_candidate:
                continue
            if name in of_query or (
                is_constant(rows.head(_ROWS_FOR_PROOF), cells)
                and is_constant(rows, cells)
                and rows.select((cells.is_not_null() & pl.col("list").is_duplicated()).any()).item()
            ):
                found.append(name)
        return found

    def _with_faults(
        self, rows: pl.DataFrame, lists: pl.DataFrame, list_of: np.ndarray, shared: list[str]
    ) -> pl.DataFrame:
        """Finds the rows that cannot be of one list with its others."""
        # Timestamps may differ, since each row may be logged at its own time.
        for name in (n for n in shared if n not in ("query_id", "timestamp") and self._has_ids):
            theirs = name.removeprefix(QUERY).removeprefix(FEATURE).replace("text", "query")
            why = "query_id '{}' has another {} in an earlier row; give each list its own query_id"
            differs = rows[name] != lists[name][list_of]
            rows = with_fault(rows, differs, pl.format(why, "query_id", pl.lit(theirs)))
        if "position" in rows:
            has_any = pl.col("position").is_not_null().any().over("list")
            why = "position is missing; fill it"
            rows = with_fault(rows, pl.col("position").is_null() & has_any, pl.lit(why))
        if self._has_ids:
            return rows
        if "timestamp" in rows and "picked" in rows:
            differs = rows["timestamp"] != lists["timestamp"][list_of]
            rows = with_fault(
                rows, differs, pl.lit(f"its query was shown at several times, {_SEVERAL}")
            )
        for name in ("position", "id" if rows["id"].count() else "text"):
            if name in rows:
                again = ~pl.struct("list", name).is_first_distinct() & pl.col(name).is_not_null()
                why = f"its query has the {name} '{{}}' in an earlier row too, {_SEVERAL}"
                rows = with_fault(rows, again, pl.format(why, name))
        return rows


class Letor(Table):
    """LETOR's lines, as `files/letor.py` reads them. Their features are all the candidates'."""

    def add(self, sheet: Sheet) -> None:
        features = [name for name in sheet.columns if name.isdecimal()]
        roles = {GRADE: "label", **as_named("query_id", "candidate_id", *features)}
        self.job.problems.fields.note_rows(self.name, len(sheet), (), {})
        self.add_rows(sheet.renamed(roles), features)

    def draft(self) -> Draft:
        draft = super().draft()
        names = {*feature_names(draft.candidates), *self.job.known.of_candidate}
        # A feature is 0 where it is left out, even if a whole block or a whole file leaves it out.
        zeros = (column_of(draft.candidates, FEATURE + n, pl.Float64).fill_null(0) for n in names)
        return replace(draft, candidates=draft.candidates.with_columns(zeros))


def picks_in(sheet: Sheet, name: str) -> pl.Series:
    """Reads a column that says yes or no. A blank cell stays blank."""
    cells = sheet.column(name)
    if (series := as_series(cells)) is None:
        return pl.Series(sheet.each(sheet.cells(name), _flag, name), dtype=pl.Boolean)
    try:
        flags = {cell: _flag(cell) for cell in series.unique().drop_nulls()}
    except ValueError:
        return pl.Series(sheet.each(series.to_list(), _flag, name), dtype=pl.Boolean)
    return series.replace_strict(flags, default=None, return_dtype=pl.Boolean)


def _flag(cell: Any) -> bool | None:
    if isinstance(cell, str) and (not cell or NO_VALUE.fullmatch(cell)):
        return None
    try:
        # pandas writes 1 as "1.0" in a column that also has blanks.
        return _FLAG.validate_python(
            re.sub(r"[.,]0+$", "", cell) if isinstance(cell, str) else cell
        )
    except ValidationError:
        raise ValueError(
            f"{quote(cell)} is not a yes or a no; write 1 or 0, true or false, yes or no, or put "
            "grades in `label`"
        ) from None


def _without_torn_lists(
    lists: pl.DataFrame, rows: pl.DataFrame, list_of: np.ndarray
) -> pl.DataFrame:
    """Finds the lists that may have lost a row which is too broken to say whose it is.

    Such a row stands within its list, or next to one that lacks its pick.
    """
    if "fault" not in rows:
        return lists
    is_sound = rows["fault"].is_null().to_numpy()
    is_lost = np.bincount(list_of, is_sound)[list_of] == 0
    wanted = [
        pl.col(name).cast(pl.Float64, strict=False) > 0
        for name in ("picked", "label")
        if name in rows
    ]
    is_wanted = rows.with_columns(w=pl.any_horizontal(not wanted, *wanted).fill_null(False))["w"]
    has_pick = np.bincount(list_of, is_wanted.to_numpy()) > 0
    own = pl.Series(list_of).set(pl.Series(is_lost), None)
    sides = pl.DataFrame({"before": own.forward_fill(), "after": own.backward_fill()}).filter(
        is_lost
    )
    torn = {b for b, a in sides.unique().rows() if b == a} | {
        each
        for pair in sides.unique().rows()
        for each in pair
        if each is not None and not has_pick[each]
    }
    why = pl.lit("its list may have lost the broken row beside it")
    return with_fault(lists, pl.Series(np.isin(np.arange(len(lists)), list(torn - {None}))), why)
