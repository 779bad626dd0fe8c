"""The record of a preference, which TRL's pairs and sentence-transformers' triplets both state."""

from typing import Any

from pickrank.data.problems import Problems
from pickrank.data.readers.files import Row

_COPIED_COLUMNS = ("query_id", "group", "timestamp")


def preference_record(
    row: Row, query: Any, chosen: list[Any], rejected: list[Any], problems: Problems
) -> Row:
    """Builds a record that lists the chosen candidates, as picks, and then the rejected ones.

    If every rejected text is also a chosen one, the row prefers nothing, so it gets no picks.
    """
    is_tie = all(isinstance(candidate, str) and candidate in chosen for candidate in rejected)
    if is_tie:
        problems.note("no_difference", row.place)
    record = {name: row.cells.get(name) for name in _COPIED_COLUMNS}
    record["query"] = query
    record["candidates"] = chosen + rejected
    record["chosen"] = [] if is_tie else list(range(len(chosen)))
    return row._replace(cells=record)
