"""The `table` format has one row for each candidate. Rows with the same query id form a list.

A table with no such column, such as one of judgements, has one list for each query and group.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from pickrank.data.field_use import as_named
from pickrank.data.problems import LayoutError, Problems
from pickrank.data.readers.column_names import CANDIDATE_FIELDS, LIST_FIELDS, Renamer
from pickrank.data.readers.dates import Dates
from pickrank.data.readers.files import Row
from pickrank.data.readers.named_features import NamedFeatures, with_features
from pickrank.data.readers.spill import Groups
from pickrank.errors import InputError, quote
from pickrank.schema.fields import Number, as_id, as_text, is_sequence
from pickrank.schema.unused import check_query_is_left_out

_QUERY = ("query", "query_image", "query_embedding", "query_features")
_CANDIDATE = (
    "candidate_id",
    "candidate",
    "candidate_image",
    "candidate_embedding",
    "candidate_features",
)
_PER_LIST = (*_QUERY, *LIST_FIELDS, "history")
ROLES = as_named("query_id", "position", "chosen", *_PER_LIST, *_CANDIDATE, *CANDIDATE_FIELDS)

_FLAG = TypeAdapter(bool)
_NUMBER = TypeAdapter(Number)


class TableReader:
    """This reader collects a table's rows, which may come in any order, into their lists."""

    def __init__(
        self, rename: Renamer, features: NamedFeatures, problems: Problems, dates: Dates
    ) -> None:
        self._rename = rename
        self._problems = problems
        self._dates = dates
        self._rows: Groups[Row] = Groups()
        self._has_ids: bool | None = None
        self._features = features

    def add(self, row: Row) -> None:
        cells = row.cells
        self._dates.observe(cells.get("timestamp"))
        if self._has_ids is None:
            self._has_ids = "query_id" in cells
            self._check_no_column_is_the_id(row)
            self._check_no_column_is_the_query(row)
        if self._has_ids:
            self._rows.add(as_id(cells.get("query_id"), row.place, "query_id"), row)
        elif cells.get("query_id") is not None:
            raise InputError(f"{row.place}: has a query_id, but the first row has none; fill it")
        elif all(_present(cells.get(name)) is None for name in _QUERY):
            raise InputError(f"{row.place}: has neither a query nor a query_id; fill one")
        else:
            parts = [as_text(cells.get(name)) for name in (*_QUERY, "group")]
            # NumPy would print only the ends of a long vector.
            key = repr([part.tolist() if hasattr(part, "tolist") else part for part in parts])
            self._rows.add(key, row)

    def _check_no_column_is_the_id(self, row: Row) -> None:
        """Picks, unlike judgements, come from many lists with one query, which must stay apart."""
        if self._has_ids or "chosen" not in row.cells or self._rename.theirs.get("query_id") == "":
            return
        if unused := [
            name for name in row.cells if name and name not in {*ROLES, *self._features.names}
        ]:
            raise LayoutError(
                f"{row.place}: has no query_id, but one of {quote(unused, 200)} could be that; add "
                "--column query_id=NAME, or a bare --column query_id= if each query is one list"
            )

    def _check_no_column_is_the_query(self, row: Row) -> None:
        if "query" in row.cells or self._rename.theirs.get("query") == "":
            return
        unused = {
            name: cell
            for name, cell in row.cells.items()
            if name not in {*ROLES, *self._features.names}
        }
        try:
            check_query_is_left_out(unused)
        except ValueError as error:
            raise LayoutError(f"{row.place}: {error}, or add --column query=NAME") from None

    def records(self) -> Iterator[Row]:
        """Yields a record for each list. Call it after the last row is added."""
        of_query = self._features_of_query()
        for key in self._rows:
            rows = self._rows[key]
            try:
                rows = (
                    [self._with_features(row, of_query) for row in rows]
                    if self._features.names
                    else rows
                )
                record = _record_of_rows(key if self._has_ids else None, rows, self._problems)
            except InputError as error:
                self._problems.broken(error, [row.cells for row in rows])
            else:
                yield record

    def _features_of_query(self) -> set[str]:
        """Returns the named features that never differ within a list, and so describe its query."""
        constant = set(self._features.names)
        compared: set[str] = set()
        for key in self._rows:
            if not constant:
                break
            first, *others = map(self._features.in_row, self._rows[key])
            for other in others:
                constant -= {n for n in constant if not is_same_value(first.get(n), other.get(n))}
                compared.update(name for name, value in other.items() if value is not None)
        return constant & compared

    def _with_features(self, row: Row, of_query: set[str]) -> Row:
        cells, features = dict(row.cells), self._features.in_row(row)
        for column, is_query in (("query_features", True), ("features", False)):
            named = {
                name: value for name, value in features.items() if (name in of_query) == is_query
            }
            if named:
                cells[column] = with_features({"features": cells.get(column)}, named, row.place)[
                    "features"
                ]
        return row._replace(cells=cells)

    def close(self) -> None:
        self._rows.close()


def _record_of_rows(query_id: str | None, rows: list[Row], problems: Problems) -> Row:
    """Turns one list's rows, in any order, into a record that has the place of the top row."""
    if query_id is None:
        _check_is_one_list(rows)
    rows = _without_repeats(rows, problems)
    names = set().union(*(row.cells for row in rows))
    shared = {name: _shared_value(name, rows, query_id) for name in _PER_LIST if name in names}
    if _has_value(rows, "position"):
        rows = sorted(rows, key=_position)
    candidates = [_candidate(row, index) for index, row in enumerate(rows)]
    chosen = [candidates[index]["id"] for index, row in enumerate(rows) if is_pick(row)]
    query = content_in(shared, "query")
    if "query" in names and all(value is None for value in query.values()):
        raise InputError(f"{rows[0].place}: its list has no query; fill `query`")
    # A join with clicks leaves blanks where nothing was reported, which is not the same as a no.
    is_answered = _has_value(rows, "chosen")
    record = {
        "query_id": query_id,
        "query": query if any(value is not None for value in query.values()) else None,
        "history": shared.get("history"),
        "candidates": candidates,
        "chosen": chosen if is_answered else None,
        "is_silent": "chosen" in names and not (is_answered or _has_value(rows, "label")),
        **{name: shared.get(name) for name in LIST_FIELDS},
    }
    return Row(rows[0].place, record, rows[0].folder)


def _has_value(rows: list[Row], column: str) -> bool:
    return any(_present(row.cells.get(column)) is not None for row in rows)


def content_in(cells: dict[str, Any], column: str) -> dict[str, Any]:
    """Builds a query or a candidate from `column`, `{column}_image` and so on."""
    value = _present(cells.get(column))
    if not isinstance(value, dict):
        is_vector = is_sequence(value)
        value = {"embedding" if is_vector else "text": value}
    for part in ("image", "embedding", "features"):
        given = cells.get(f"{column}_{part}")
        if given is not None:
            value = value | {part: given}
    return dict(value)


def is_pick(row: Row, column: str = "chosen") -> bool:
    """Reads a yes-or-no column of a row. A blank cell means no."""
    value = _present(row.cells.get(column))
    if value is None:
        return False
    # pandas writes 1 as "1.0" in a column that also has blanks.
    flag = value.removesuffix(".0") if isinstance(value, str) else value
    try:
        return _FLAG.validate_python(flag)
    except ValidationError:
        raise InputError(
            f"{row.place}: {column}: {quote(value)} is not a yes or a no; write 1 or 0, true or "
            "false, yes or no, or put grades in `label`"
        ) from None


def _candidate(row: Row, index: int) -> dict[str, Any]:
    candidate = content_in(row.cells, "candidate")
    id_ = _present(row.cells.get("candidate_id"))
    if id_ is not None:
        candidate["id"] = as_id(id_, row.place, "candidate_id")
    elif all(value is None for value in (*candidate.values(), row.cells.get("features"))):
        raise InputError(f"{row.place}: has no candidate; fill `candidate` or `candidate_id`")
    candidate.setdefault("id", str(index))
    for name in CANDIDATE_FIELDS:
        if row.cells.get(name) is not None:
            candidate[name] = _present(row.cells[name])
    return candidate


def _shared_value(name: str, rows: list[Row], query_id: str | None) -> Any:
    """Returns the value of a column that describes the whole list, such as its query.

    The value may stand in every row or in just one, but rows must not disagree. Timestamps may
    differ, since each row may be logged at its own time, and the first is taken.
    """
    filled = [row for row in rows if _present(row.cells.get(name)) is not None]
    if not filled:
        return None
    first, *others = filled
    if name == "timestamp":
        return first.cells[name]
    for row in others:
        if not is_same_value(row.cells[name], first.cells[name]):
            raise InputError(
                f"{row.place}: query_id {quote(query_id)} has another {name} at "
                f"{first.place}; give each list its own query_id"
            )
    return first.cells[name]


def _check_is_one_list(rows: list[Row]) -> None:
    """Refuses a query's rows if they repeat a candidate or a position, as several lists would."""
    times = {str(row.cells["timestamp"]) for row in rows if row.cells.get("timestamp")}
    if len(times) > 1 and "chosen" in rows[0].cells:
        raise InputError(
            f"{rows[0].place}: its query was shown at several times, so these are several lists; "
            "tell them apart with --column query_id=NAME"
        )
    first_rows: dict[tuple[str, str], Row] = {}
    for row in rows:
        names = "position", "candidate_id" if "candidate_id" in row.cells else "candidate"
        for name in names:
            if (value := _present(row.cells.get(name))) is None or not np.isscalar(value):
                continue
            first = first_rows.setdefault((name, str(value)), row)
            if first is not row:
                raise InputError(
                    f"{row.place}: its query has the {name} {quote(value)} at {first.place} too, "
                    "so these are several lists; tell them apart with --column query_id=NAME"
                )


def _without_repeats(rows: list[Row], problems: Problems) -> list[Row]:
    """Drops the rows that were logged twice, and counts them."""
    first_rows: dict[tuple[str, str], Row] = {}
    kept = []
    for row in rows:
        key = str(row.cells.get("candidate_id")), str(row.cells.get("position"))
        first = first_rows.setdefault(key, row)
        if first is not row and _is_logged_event(row) and is_same_value(first.cells, row.cells):
            problems.note("repeated_event", row.place)
        else:
            kept.append(row)
    return kept


def _is_logged_event(row: Row) -> bool:
    """Says whether a copy of this row would be the same event, and not a second candidate.

    Only a position or an id can tell the two apart.
    """
    if row.cells.get("position") is not None:
        return True
    # In a table with picks or labels but no positions, a repeated id is reported as an error later.
    has_feedback = "chosen" in row.cells or "label" in row.cells
    return row.cells.get("candidate_id") is not None and not has_feedback


def _position(row: Row) -> float:
    value = row.cells.get("position")
    try:
        return _NUMBER.validate_python(value)
    except ValidationError:
        raise InputError(f"{row.place}: position: {quote(value)} is not a number") from None


def _present(value: Any) -> Any:
    """Turns NaN into None, because pandas writes an empty cell of a numeric column as NaN."""
    return None if isinstance(value, float) and math.isnan(value) else value


def is_same_value(first: Any, second: Any) -> bool:
    """Compares two values as `==` would, but allows for arrays and treats NaN as blank."""
    if isinstance(first, dict) and isinstance(second, dict):
        if first.keys() != second.keys():
            return False
        return all(is_same_value(first[name], second[name]) for name in first)
    first, second = (v.tolist() if hasattr(v, "tolist") else v for v in (first, second))
    return bool(_present(first) == _present(second))
