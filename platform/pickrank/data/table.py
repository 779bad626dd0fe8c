"""The record format as a table, where one row is one candidate."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from pickrank.data.records import Number, Text, parse
from pickrank.errors import InputError, quote

_LIST_FIELDS = ("query", "group", "timestamp")


class _Row(BaseModel):
    query_id: Text
    candidate_id: Text | None = None
    chosen: bool | None = None
    position: Number | None = None


def is_table(columns: Collection[str]) -> bool:
    return "candidate" in columns and "candidates" not in columns


def records_of_table(rows: Iterable[tuple[str, dict[str, Any]]]) -> Iterator[tuple[str, Any]]:
    """Gathers rows by `query_id`, wherever they stand. A list takes the place of its first row."""
    lists: dict[str, list[tuple[str, _Row, dict[str, Any]]]] = {}
    for place, cells in rows:
        row = parse(_Row, cells, place)
        lists.setdefault(row.query_id, []).append((place, row, cells))

    for query_id, members in lists.items():
        first_place, _, first = members[0]
        for place, _, cells in members:
            if cells.get("query") != first.get("query"):
                raise InputError(
                    f"{place}: query_id {quote(query_id)} has another query at {first_place}; "
                    "give each list its own query_id"
                )
        members.sort(key=lambda member: member[1].position or 0)
        candidates = [_candidate(row, cells, at) for at, (_, row, cells) in enumerate(members)]
        chosen = [c["id"] for c, (_, row, _) in zip(candidates, members, strict=True) if row.chosen]
        record = {"query_id": query_id, "candidates": candidates, "chosen": chosen}
        yield first_place, record | {name: first.get(name) for name in _LIST_FIELDS}


def _candidate(row: _Row, cells: dict[str, Any], index: int) -> dict[str, Any]:
    content = cells["candidate"]
    if not isinstance(content, dict):
        content = {"embedding" if isinstance(content, list) else "text": content}
    return content | {
        "id": str(index) if row.candidate_id is None else row.candidate_id,
        "label": cells.get("label"),
        "base_score": cells.get("base_score"),
    }
