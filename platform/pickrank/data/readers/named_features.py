"""The columns that `--feature` names."""

from collections.abc import Iterable
from typing import Any

from pickrank.data.readers.column_names import OURS, normalize_name
from pickrank.data.readers.files import Row
from pickrank.errors import InputError, quote
from pickrank.schema.features import as_mapping

_OUTCOMES = ("chosen", "label", "position")


class NamedFeatures:
    """This takes those columns out of rows, and remembers which of them some row had."""

    def __init__(self, names: Iterable[str] | None) -> None:
        names = [names] if isinstance(names, str) else names or ()
        self.names = list(dict.fromkeys(map(normalize_name, names)))
        for name in self.names:
            if name in OURS and name not in ("id", "text", "image"):
                why = (
                    "is not known before a list is ranked"
                    if name in _OUTCOMES
                    else "is used already"
                )
                raise InputError(f"--feature {name}: that column {why}")
        self._found: set[str] = set()

    @property
    def roles(self) -> dict[str, str]:
        return dict.fromkeys(self.names, "feature")

    def in_row(self, row: Row) -> dict[str, Any]:
        features = {name: row.cells[name] for name in self.names if name in row.cells}
        self._found.update(features)
        return features

    def added_to_query(self, record: Row, row: Row) -> Row:
        """Gives a record's query the features in `row`, which holds its whole list."""
        if not (features := self.in_row(row)):
            return record
        query = record.cells.get("query")
        if not isinstance(query, dict):
            query = (
                {} if query is None else {"text" if isinstance(query, str) else "embedding": query}
            )
        query = with_features(query, features, record.place)
        return record._replace(cells=record.cells | {"query": query})

    def check_all_found(self) -> None:
        for name in self.names:
            if name not in self._found:
                raise InputError(f"--feature {quote(name)}: the data has no such column")


def with_features(item: dict[str, Any], features: dict[str, Any], place: str) -> dict[str, Any]:
    """Returns a query or a candidate with more features. Its own stay as they are."""
    own = item.get("features")
    return item | {"features": features | ({} if own is None else as_mapping(own, place))}
