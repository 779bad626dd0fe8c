"""The record of a preference, which TRL's pairs and sentence-transformers' triplets both state."""

from typing import Any

from pickrank.data.problems import Problems
from pickrank.data.readers.files import Row
from pickrank.data.readers.table import is_same_value

COPIED_COLUMNS = ("query_id", "group", "timestamp")


def preference_record(
    row: Row, query: Any, chosen: list[Any], rejected: list[Any], problems: Problems
) -> Row:
    """Builds a record that lists the chosen candidates, as picks, and then the rejected ones.

    A rejected candidate that is also a chosen one is dropped. If all are, the row prefers nothing,
    so it is a tie, in which every candidate is picked.
    """
    losers = [each for each in rejected if not any(_same(each, pick) for pick in chosen)]
    is_tie = not losers
    if is_tie:
        problems.note("no_difference", row.place)
    else:
        problems.note_many("pick_among_negatives", len(rejected) - len(losers), [row.place])
        rejected = losers
    record = {name: row.cells.get(name) for name in COPIED_COLUMNS}
    record["query"] = query
    record["candidates"] = chosen + rejected
    record["chosen"] = list(range(len(chosen + rejected if is_tie else chosen)))
    return row._replace(cells=record)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, str) and isinstance(second, str):
        return first.strip() == second.strip()
    return is_same_value(first, second)
