"""Features that stand outside `features`: those that `--feature` names, or a model knows."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic import BaseModel

from pickrank.data.readers.column_names import OURS, normalize_name
from pickrank.data.readers.files import Row
from pickrank.errors import InputError, quote
from pickrank.schema.features import as_mapping
from pickrank.schema.records import Candidate, Item, Record
from pickrank.schema.requests import RankRequest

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
        return _with_query_features(record, features)

    def check_all_found(self) -> None:
        for name in self.names:
            if name not in self._found:
                raise InputError(f"--feature {quote(name)}: the data has no such column")


class KnownFeatures(NamedTuple):
    """The names of a model's features. A record may give them loose, as a request may."""

    of_query: frozenset[str] = frozenset()
    of_candidate: frozenset[str] = frozenset()

    def gathered(self, record: Row) -> Row:
        """Returns the record with such values among its features."""
        if not any(self):
            return record
        cells, beside = _split(record.cells, self.of_query, Record, RankRequest)
        if isinstance(query := cells.get("query"), dict):
            cells["query"], within = _split(query, self.of_query, Item)
            beside |= within
        if isinstance(candidates := cells.get("candidates"), list):
            cells["candidates"] = [self._candidate(each, record.place) for each in candidates]
        record = record._replace(cells=cells)
        return _with_query_features(record, beside) if beside else record

    def _candidate(self, candidate: Any, place: str) -> Any:
        if not isinstance(candidate, dict) or self.of_candidate.isdisjoint(candidate):
            return candidate
        rest, loose = _split(candidate, self.of_candidate, Candidate)
        return with_features(rest, loose, place) if loose else candidate


def _split(
    item: dict[str, Any], names: frozenset[str], *schemas: type[BaseModel]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Parts an object's other fields from those features. The schemas' own fields are none."""
    loose = names.intersection(item).difference(*(schema.model_fields for schema in schemas))
    rest = dict(item)
    return rest, {name: rest.pop(name) for name in sorted(loose)}


def _with_query_features(record: Row, features: dict[str, Any]) -> Row:
    query = record.cells.get("query")
    if not isinstance(query, dict):
        query = {} if query is None else {"text" if isinstance(query, str) else "embedding": query}
    query = with_features(query, features, record.place)
    return record._replace(cells=record.cells | {"query": query})


def with_features(item: dict[str, Any], features: dict[str, Any], place: str) -> dict[str, Any]:
    """Returns a query or a candidate with more features. Its own stay as they are."""
    own = item.get("features")
    return item | {"features": features | ({} if own is None else as_mapping(own, place))}
