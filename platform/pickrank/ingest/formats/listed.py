"""The `records` format, in which a row is a whole list. Other such formats are written as it."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from pickrank.errors import quote
from pickrank.ingest.draft import QUERY, Draft, Spool
from pickrank.ingest.field_use import as_named
from pickrank.ingest.item_columns import (
    Columns,
    candidate_columns,
    item_columns,
    items_in,
    overlaid,
)
from pickrank.ingest.job import Job
from pickrank.ingest.problems import LayoutError
from pickrank.ingest.sheet import Row, Sheet, as_json, as_lists, list_in
from pickrank.ingest.values.ids import were_saved_as_numbers, with_ids, without_decimals
from pickrank.schema.features import NO_VALUE
from pickrank.schema.fields import as_id, is_sequence, values_in
from pickrank.schema.records import NO_CONTENT, Candidate, Item, NamedItem, Record
from pickrank.schema.requests import RankRequest
from pickrank.schema.unused import (
    check_candidates_are_left_out,
    check_query_is_left_out,
    names_within,
)

_ROLES = as_named(*Record.model_fields)
_WISHES = {"exclude", "filter"}


class Format:
    """Takes the sheets of one format, and then gives their draft."""

    def __init__(self, job: Job, name: str) -> None:
        self.job, self.name = job, name
        self.delimiter = ""
        self._lists, self._candidates = Spool(), Spool()

    def add(self, sheet: Sheet) -> None:
        raise NotImplementedError

    def draft(self) -> Draft:
        lists, is_text = self._lists.whole(), bool(self.delimiter)
        if len(lists):
            lists = lists.with_columns(start=pl.col("length").cum_sum() - pl.col("length"))
        lists = with_ids(lists, "query_id", "group", is_text=is_text)
        return Draft(lists, self._candidates.whole())

    def note(self, names: Any, roles: dict[str, str], path: str) -> None:
        self.job.problems.fields.note(self.name, names, roles, path)

    def list_columns(self, sheet: Sheet, queries: Sheet) -> Columns:
        """Returns the columns that describe a whole list, apart from its picks."""
        known = self.job.known.of_query.keys()
        columns = {name: sheet.texts(name) for name in ("query_id", "group") if name in sheet}
        if "timestamp" in sheet:
            columns["timestamp"] = timestamps_in(sheet)
        if "history" in sheet:
            histories = sheet.nested("history")
            objects = (entry for each in histories if is_sequence(each) for entry in each)
            names = names_within([entry for entry in objects if type(entry) is dict])
            self.note(names, as_named(*NamedItem.model_fields), "history[].")
            columns["history"] = pl.Series(sheet.each(histories, as_json, ""), dtype=pl.String)
        loose = known - Item.model_fields.keys()
        return columns | item_columns(queries, self.job, QUERY, loose)


class Records(Format):
    """Lists that are one row each."""

    def as_records(self, sheet: Sheet) -> Sheet:
        """Returns the rows with the columns of records, and notes which of their own it used."""
        loose = self.job.known.of_query.keys() - {*_ROLES, *RankRequest.model_fields}
        roles = _ROLES | dict.fromkeys(loose, "feature")
        roles |= as_named(*_WISHES) if self.job.purpose == "rank" else {}
        self.job.problems.fields.note_rows(self.name, len(sheet), sheet.columns, roles)
        queries, lists = sheet.cells("query"), sheet.nested("candidates")
        for row, cells in _rows_where(sheet, [each is None or _is_empty(each) for each in queries]):
            _check(sheet, row, check_query_is_left_out, cells)
        for row, cells in _rows_where(sheet, [each is None for each in lists]):
            _check(sheet, row, check_candidates_are_left_out, cells)
            _check(sheet, row, self._check_is_of_catalogue, cells)
        return sheet.with_columns({"candidates": lists})

    def add(self, sheet: Sheet) -> None:
        records, job = self.as_records(sheet), self.job
        queries = self._queries(records)
        known = job.known.of_query.keys() - {*_ROLES, *RankRequest.model_fields}
        named = [*job.features, *(known if self.name == "records" else ())]
        beside = item_columns(sheet.renamed(as_named(*named)), job, QUERY, named)
        columns = overlaid(beside, self.list_columns(records, queries))
        columns |= self._with_candidates(records) | self._wishes(records)
        if self.name == "labels" and "selected" in records:
            columns["selected"] = pl.Series([each is True for each in records.cells("selected")])
        sheet.faults.update(records.faults)
        self._lists.add(columns | {"place": pl.Series(sheet.places)} | sheet.fault_columns())

    def _wishes(self, records: Sheet) -> Columns:
        """Returns what requests ask of their results. A model checks it when it ranks them."""
        likes = [_liked(query) for query in records.cells("query")]
        if self.job.purpose != "rank" or not (any(likes) or _WISHES & records.columns.keys()):
            return {}
        rows = zip(records.nested("exclude"), records.nested("filter"), likes, strict=True)
        wishes = (dict(zip(("exclude", "filter", "like"), row, strict=True)) for row in rows)
        return {"wishes": pl.Series(list(map(as_json, wishes)))}

    def _queries(self, records: Sheet) -> Sheet:
        cells = records.cells("query")
        queries = items_in(records, cells, "query")
        if dict in set(map(type, cells)):
            loose = dict.fromkeys(self.job.known.of_query, "feature")
            used = {*Item.model_fields, *loose}
            if self.job.purpose == "rank" and any(map(_liked, cells)):
                used.add("id")
            self.note(queries.columns, as_named(*used) | loose, "query.")
            is_void = [type(q) is dict and bool(q) and used.isdisjoint(q) for q in cells]
            records.refuse(is_void, f"query: {NO_CONTENT}")
        return queries

    def _with_candidates(self, records: Sheet) -> Columns:
        """Adds the candidates, and returns what their lists say of them."""
        lists = records.cells("candidates")
        is_whole = [each is None for each in lists]
        chosen = records.each(_picks_in(records), _ids_in, "chosen")
        # Its picks, and then one candidate for all the other items; see `whole_catalogue.py`.
        for row in np.flatnonzero(is_whole).tolist():
            chosen[row] = list(dict.fromkeys(filter(_is_category, chosen[row] or ())))
            lists[row] = [{"id": id_, "text": id_} for id_ in [*chosen[row], ""]]
        lists = [each or [{}] for each in records.each(lists, self._checked, "candidates")]
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        list_of = np.arange(len(lists)).repeat(lengths)
        shown = records.within([], records.places[list_of])
        items = items_in(shown, list(chain.from_iterable(lists)))
        loose = self.job.known.of_candidate.keys() - Candidate.model_fields.keys()
        if not all(is_whole):
            roles = dict.fromkeys(loose, "feature") | as_named(*Candidate.model_fields)
            self.note(items.columns.keys() - self._own_fields(lists), roles, "candidates[].")
        self._candidates.add(candidate_columns(items, self.job, loose))
        promote_faults(items, records, lengths, "candidates")

        picks = as_lists(chosen)
        return {"length": pl.Series(lengths), "is_whole": pl.Series(is_whole), "chosen": picks}

    def _own_fields(self, lists: list[list[Any]]) -> set[str]:
        """Returns the fields that only stand for bare texts and vectors."""
        return set() if isinstance(lists[0][0], dict) else {"text", "embedding"}

    def _checked(self, candidates: Any) -> list[Any]:
        if not is_sequence(candidates):
            raise ValueError("must be a list")
        if not len(candidates):
            raise ValueError("List should have at least 1 item; leave it out to rank the catalogue")
        self.job.limits.check("candidates", len(candidates), "entries")
        return candidates if type(candidates) is list else list(candidates)

    def _check_is_of_catalogue(self, cells: Row) -> None:
        """Checks a record without candidates. Unlike a row of labels, it can add no item."""
        if not (catalogue := self.job.catalogue):
            raise ValueError(
                "has no `candidates`; give them, or add --catalogue to rank all its items"
            )
        for pick in filter(_is_category, _ids_in(cells.get("chosen"))):
            if pick not in catalogue.row_of and self.job.purpose == "learn":
                raise ValueError(
                    f"the pick {quote(pick)} is not in the catalogue; add it there, or add "
                    "--format labels if the picks are categories"
                )


def _liked(query: Any) -> Any:
    """Returns the id of a query that is only that, which asks for items like it."""
    is_id = type(query) is dict and [name for name in query if query[name] is not None] == ["id"]
    return query["id"] if is_id else None


def timestamps_in(sheet: Sheet) -> pl.Series:
    cells = sheet.column("timestamp")
    if isinstance(cells, pl.Series) and cells.dtype in (pl.Datetime, pl.Date):
        return cells.dt.epoch("us").cast(pl.Datetime("us"))
    times = sheet.untyped("timestamp", str)
    return times.replace("", None) if times.dtype == pl.String else times


def promote_faults(inner: Sheet, outer: Sheet, lengths: np.ndarray, name: str) -> None:
    """Makes a candidate's fault that of the row which holds its list."""
    ends = lengths.cumsum()
    for member, fault in sorted(inner.faults.items()):
        row = int(ends.searchsorted(member, "right"))
        joint = "." if ": " in fault[:20] else ": "
        outer.faults.setdefault(row, f"{name}[{member - ends[row] + lengths[row]}]{joint}{fault}")


def mapped_rows(sheet: Sheet, as_record: Callable[[Row, int], Row], job: Job) -> Sheet:
    """Returns the records that a function makes of each row's cells and place.

    A ValueError becomes the row's fault, and a LayoutError that of the whole file.
    """
    records: list[Row] = []
    for row, (cells, place) in enumerate(zip(sheet.rows(), sheet.places.tolist(), strict=True)):
        records.append({})
        try:
            records[row] = {} if row in sheet.faults else as_record(cells, place)
        except LayoutError as error:
            raise LayoutError(f"{job.where(place)}: {error}") from None
        except ValueError as error:
            sheet.faults[row] = str(error)
    return sheet.within(records)


def _picks_in(records: Sheet) -> list[Any]:
    """Returns the cells of `chosen`. In a CSV file, pandas writes a single id such as 7 as 7.0."""
    if not (records.delimiter and isinstance(cells := records.column("chosen"), pl.Series)):
        return records.nested("chosen")
    return list(map(list_in, without_decimals(cells) if were_saved_as_numbers(cells) else cells))


def _ids_in(cell: Any) -> list[str]:
    return ["" if id_ == "" else as_id(id_) for id_ in values_in(cell)]


def _is_category(id_: str) -> bool:
    return bool(id_.strip()) and not NO_VALUE.fullmatch(id_)


def _is_empty(query: Any) -> bool:
    return type(query) is dict and not query


def _rows_where(sheet: Sheet, marks: list[bool]) -> Iterator[tuple[int, Row]]:
    rows = np.flatnonzero(marks)
    return zip(rows.tolist(), sheet[rows].rows() if len(rows) else (), strict=True)


def _check(sheet: Sheet, row: int, check: Callable[[Row], None], cells: Row) -> None:
    try:
        check(cells)
    except ValueError as error:
        sheet.faults.setdefault(row, str(error))
