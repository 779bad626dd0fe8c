"""The `triplets` format holds training examples as sentence-transformers lays them out.

A row has an `anchor` (the query), a `positive`, and a `negative` or `negative_1`, `negative_2`, ….
FlagEmbedding calls them `query`, `pos` and `neg`.
"""

import re
from numbers import Real
from typing import Any

from pickrank.data.field_use import as_named
from pickrank.data.problems import Problems
from pickrank.data.readers.files import Row
from pickrank.data.readers.preferences import COPIED_COLUMNS, preference_record
from pickrank.errors import InputError
from pickrank.schema.fields import values_in
from pickrank.schema.records import Candidate
from pickrank.schema.unused import names_within

_QUERY_COLUMNS = ("anchor", "query", "question")
_CANDIDATE_ROLES = as_named(*Candidate.model_fields)
_POSITIVE_COLUMN = re.compile(r"pos|positives|positive(_\d+)?")
_NEGATIVE_COLUMN = re.compile(r"neg|negatives|negative(_\d+)?")


def record_of_row(row: Row, problems: Problems) -> Row:
    """Turns a triplet into a record whose picks are the positives."""
    cells = row.cells
    query_column = next((name for name in _QUERY_COLUMNS if name in cells), "anchor")
    roles = {query_column: "query", **as_named(*COPIED_COLUMNS)}
    positives, negatives = [], []
    for name, cell in cells.items():
        if _POSITIVE_COLUMN.fullmatch(name):
            positives += _candidates_in(cell)
            roles[name] = "positive"
        elif _NEGATIVE_COLUMN.fullmatch(name):
            negatives += _candidates_in(cell)
            roles[name] = "negative"
    problems.fields.note_row("triplets", cells, roles)
    problems.fields.note(
        "triplets", names_within(positives + negatives), _CANDIDATE_ROLES, "candidates[]."
    )
    if cells.get(query_column) is None:
        raise InputError(f"{row.place}: has no `anchor`; add it, or --column anchor=NAME")
    if not positives or not negatives:
        raise InputError(f"{row.place}: needs both a `positive` and a `negative`")
    return preference_record(row, cells[query_column], positives, negatives, problems)


def _candidates_in(cell: Any) -> list[Any]:
    """Lists a cell's candidates. A list of numbers is one vector, and any other list is several."""
    values = [value for value in values_in(cell) if value is not None]
    return [cell] if values and isinstance(values[0], Real) else values
