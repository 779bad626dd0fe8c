"""The `triplets` format holds training examples as sentence-transformers lays them out.

A row has an `anchor` (the query), a `positive`, and a `negative` or `negative_1`, `negative_2`, ….
FlagEmbedding calls them `query`, `pos` and `neg`.
"""

import re
from numbers import Real
from typing import Any

from pickrank.ingest.field_use import as_named
from pickrank.ingest.formats.listed import Records, mapped_rows
from pickrank.ingest.formats.preferences import COPIED_COLUMNS, preference_record
from pickrank.ingest.sheet import Row, Sheet
from pickrank.schema.fields import values_in

_QUERY_COLUMNS = ("anchor", "query", "question")
_POSITIVE_COLUMN = re.compile(r"pos|positives|positive(_\d+)?")
_NEGATIVE_COLUMN = re.compile(r"neg|negatives|negative(_\d+)?")


class Triplets(Records):
    """A row's picks are its positives."""

    def as_records(self, sheet: Sheet) -> Sheet:
        query = next((name for name in _QUERY_COLUMNS if name in sheet), "anchor")
        sides = {
            role: list(filter(pattern.fullmatch, sheet.columns))
            for role, pattern in (("positive", _POSITIVE_COLUMN), ("negative", _NEGATIVE_COLUMN))
        }
        of_sides = {name: role for role, names in sides.items() for name in names}
        roles = {query: "query", **as_named(*COPIED_COLUMNS), **of_sides}
        self.job.problems.fields.note_rows(self.name, len(sheet), sheet.columns, roles)

        def as_record(cells: Row, place: int) -> Row:
            positives, negatives = (
                [each for name in names for each in _candidates_in(cells.get(name))]
                for names in sides.values()
            )
            if query not in cells:
                raise ValueError("has no `anchor`; add it, or --column anchor=NAME")
            if not positives or not negatives:
                raise ValueError("needs both a `positive` and a `negative`")
            return preference_record(cells, cells[query], positives, negatives, place, self.job)

        used = sheet.renamed(as_named(*roles)).with_columns({n: sheet.nested(n) for n in of_sides})
        return mapped_rows(used, as_record, self.job)


def _candidates_in(cell: Any) -> list[Any]:
    """Lists a cell's candidates. A list of numbers is one vector, and any other list is several."""
    values = [value for value in values_in(cell) if value is not None]
    return [cell] if values and isinstance(values[0], Real) else values
