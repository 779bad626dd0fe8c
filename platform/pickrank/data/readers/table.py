"""Tables in which one row is one candidate."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from pickrank.data.problems import Problems
from pickrank.data.readers.files import Row
from pickrank.errors import InputError, quote
from pickrank.schema.records import Number, as_id

_PER_LIST = ("query", "query_image", "query_embedding", "group", "timestamp")
_PER_CANDIDATE = ("label", "base_score", "propensity")
_FLAG, _NUMBER = TypeAdapter(bool), TypeAdapter(Number)


def record_of_rows(query_id: str, rows: list[Row], problems: Problems) -> Row:
    """One list's rows, in any order, as a record. It takes the place of the first."""
    rows = _without_repeats(rows, problems)
    shared = {name: _shared(name, rows, query_id) for name in _PER_LIST if name in rows[0].cells}
    if any(_present(row.cells.get("position")) is not None for row in rows):
        rows = sorted(rows, key=_position)
    candidates = [_candidate(row, index) for index, row in enumerate(rows)]
    record = {
        "query_id": query_id,
        "query": content(shared, "query"),
        "candidates": candidates,
        "chosen": [c["id"] for c, row in zip(candidates, rows, strict=True) if is_pick(row)],
        "group": shared.get("group"),
        "timestamp": shared.get("timestamp"),
    }
    return Row(rows[0].place, record, rows[0].folder)


def content(cells: dict[str, Any], column: str) -> dict[str, Any]:
    """An object of the record format, from the columns X, X_image and X_embedding."""
    value = _present(cells.get(column))
    if not isinstance(value, dict):
        is_vector = isinstance(value, list) or getattr(value, "ndim", 0) > 0
        value = {"embedding" if is_vector else "text": value}
    for part in ("image", "embedding"):
        if (given := cells.get(f"{column}_{part}")) is not None:
            value = value | {part: given}
    return dict(value)


def is_pick(row: Row, column: str = "chosen") -> bool:
    if (value := _present(row.cells.get(column))) is None:
        return False
    try:
        return _FLAG.validate_python(value.removesuffix(".0") if isinstance(value, str) else value)
    except ValidationError:
        raise InputError(
            f"{row.place}: {column}: {quote(value)} is not a yes or a no; write 1 or 0, true or "
            "false, yes or no, or put grades in `label`"
        ) from None


def _candidate(row: Row, index: int) -> dict[str, Any]:
    candidate = content(row.cells, "candidate")
    if (id_ := _present(row.cells.get("candidate_id"))) is not None:
        candidate["id"] = as_id(id_, row.place, "candidate_id")
    elif all(value is None for value in candidate.values()):
        raise InputError(f"{row.place}: has no candidate; fill `candidate` or `candidate_id`")
    candidate.setdefault("id", str(index))
    return candidate | {n: _present(row.cells[n]) for n in _PER_CANDIDATE if n in row.cells}


def _shared(name: str, rows: list[Row], query_id: str) -> Any:
    """A list's own value may stand in every row or in just one. Its time is its first row's."""
    given = [row for row in rows if _present(row.cells.get(name)) is not None]
    for row in given[1:] if name != "timestamp" else ():
        if not _same(row.cells[name], given[0].cells[name]):
            raise InputError(
                f"{row.place}: query_id {quote(query_id)} has another {name} at "
                f"{given[0].place}; give each list its own query_id"
            )
    return given[0].cells[name] if given else None


def _without_repeats(rows: list[Row], problems: Problems) -> list[Row]:
    """Only an id or a position tells a row that was logged twice from repeated content."""
    first: dict[tuple[str, str], Row] = {}
    kept = []
    for row in rows:
        key = row.cells.get("candidate_id"), row.cells.get("position")
        earlier = first.setdefault((str(key[0]), str(key[1])), row)
        # With its picks beside it and no position, a repeated id is the record format's error.
        is_event = key[1] is not None or (
            key[0] is not None and not {"chosen", "label"} & row.cells.keys()
        )
        if earlier is not row and is_event and _same(earlier.cells, row.cells):
            problems.note("repeated_event", row.place)
        else:
            kept.append(row)
    return kept


def _position(row: Row) -> float:
    try:
        return _NUMBER.validate_python(value := row.cells.get("position"))
    except ValidationError:
        raise InputError(f"{row.place}: position: {quote(value)} is not a number") from None


def _present(value: Any) -> Any:
    """pandas writes an empty cell of a numeric column as NaN."""
    return None if isinstance(value, float) and value != value else value


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    if hasattr(first, "tolist") and hasattr(second, "tolist"):
        first, second = first.tolist(), second.tolist()
    return bool(_present(first) == _present(second))
