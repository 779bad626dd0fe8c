"""The `triplets` format holds training examples as sentence-transformers lays them out.

A row has an `anchor` (the query), a `positive`, and a `negative` or `negative_1`, `negative_2`, ….
"""

import re
from typing import Any

from pickrank.data.problems import Problems
from pickrank.data.readers.files import Row
from pickrank.data.readers.preferences import preference_record
from pickrank.errors import InputError

_NEGATIVE_COLUMN = re.compile(r"negative(_\d+)?")


def record_of_row(row: Row, problems: Problems) -> Row:
    """Turns a triplet into a record whose picks are the positives."""
    cells = row.cells
    query = cells.get("anchor", cells.get("query"))
    if query is None:
        raise InputError(f"{row.place}: has no `anchor`; add it, or --column anchor=NAME")
    positives = _candidates_in(cells.get("positive"))
    negatives = []
    for name, cell in cells.items():
        if _NEGATIVE_COLUMN.fullmatch(name):
            negatives += _candidates_in(cell)
    if not positives or not negatives:
        raise InputError(f"{row.place}: needs both a `positive` and a `negative`")
    return preference_record(row, query, positives, negatives, problems)


def _candidates_in(cell: Any) -> list[Any]:
    """Lists a cell's candidates. A list of texts is several, but a list of numbers is a vector."""
    if isinstance(cell, list) and cell and isinstance(cell[0], str):
        return [text for text in cell if text is not None]
    return [] if cell is None else [cell]
