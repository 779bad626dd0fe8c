"""The `metarank` format holds the event log of the Metarank ranking service.

A `ranking` event is a list that was shown, an `interaction` is what a user did with one of its
items, and an `item` or `metadata` event sets an item's fields.
"""

from collections.abc import Container
from typing import Any

from pickrank.data.field_use import as_named
from pickrank.data.problems import Problems
from pickrank.data.readers.column_names import Renamer
from pickrank.data.readers.descriptions import Description, describe, features_among
from pickrank.data.readers.events import EventLog, query_with
from pickrank.data.readers.files import Row
from pickrank.data.readers.item_events import (
    EVENT_TYPES,
    ITEM_EVENT_ROLES,
    ITEM_EVENTS,
    ItemHistory,
    event_type,
    fields_of,
)
from pickrank.data.readers.named_features import with_features
from pickrank.errors import InputError, quote, suggest
from pickrank.schema.fields import as_id
from pickrank.schema.unused import names_within

PART = "metarank"
# The key under which a candidate holds what its ranking says of it, until the items are known.
_IN_RANKING = "described_in_ranking"
_ROLES = ITEM_EVENT_ROLES | {"id": "query_id", "items": "candidates", "item": "candidate_id"}
_ROLES |= {
    "user": "group",
    "session": "group, if there is no user",
    "ranking": "query_id",
    "type": "the action",
}
_SHOWN_NUMBERS = ("base_score", "relevancy"), ("label", "label")
_SHOWN_ROLES = {**as_named("id", "label", "fields"), "relevancy": "base_score"}


class MetarankReader:
    """This reader adds rankings and interactions to an event log, and items to their history."""

    def __init__(
        self,
        log: EventLog,
        history: ItemHistory,
        users: ItemHistory,
        rename: Renamer,
        problems: Problems,
    ) -> None:
        self._log = log
        self._history = history
        self._users = users
        self._rename = rename
        self._problems = problems

    def add(self, row: Row) -> None:
        cells, kind = row.cells, event_type(row)
        self._problems.fields.note_row(PART, cells, _ROLES)
        if kind not in EVENT_TYPES:
            cure = suggest(kind, EVENT_TYPES)
            raise InputError(f"{row.place}: event: {quote(kind)} is unknown; {cure}")
        if kind == "ranking":
            self._add_ranking(row)
        elif kind in ITEM_EVENTS:
            self._history.add(row)
        elif kind == "user":
            self._users.add(row)
        else:
            self._problems.fields.note(PART, fields_of(cells, row.place), {}, f"{kind}.fields.")
            list_id, item_id = cells.get("ranking"), cells.get("item")
            self._log.add_action(row, action=cells.get("type"), query_id=list_id, item_id=item_id)

    def with_item_content(self, record: Row, catalogue: Container[str]) -> Row:
        """Gives a record's candidates the content that they had when it was shown.

        Call it after the last row is added, because item events may come last in the log.
        """
        time = self._log.time_of(record) if self._history or self._users else 0
        candidates = [
            self._with_content(each, time, catalogue) for each in record.cells["candidates"]
        ]
        cells = record.cells | {"candidates": candidates}
        if (user := self._users.at(str(cells.get("group")), time)) and isinstance(
            cells["query"], dict
        ):
            cells["query"] = with_features(cells["query"], user.features, record.place)
        return record._replace(cells=cells)

    def _with_content(self, candidate: Any, time: float, catalogue: Container[str]) -> Any:
        """Takes a title or the like, else the catalogue's content, else a text of odd fields."""
        if not isinstance(candidate, dict):
            return candidate
        item_id = str(candidate.get("id"))
        found: list[Any] = [self._history.at(item_id, time), candidate.get(_IN_RANKING)]
        found = [each for each in found if isinstance(each, Description)]
        if features := {name: value for each in found for name, value in each.features.items()}:
            candidate = candidate | {"features": features}
        descriptions = [each for each in found if each.item]
        is_known = item_id in catalogue or candidate.get("text") is not None
        explicit = [each for each in descriptions if each.is_explicit]
        if best := explicit or ([] if is_known else descriptions):
            return candidate | best[0].item
        return candidate

    def _add_ranking(self, row: Row) -> None:
        cells = row.cells
        fields = fields_of(cells, row.place)
        candidates = self._candidates(row)
        query_field = self._rename.field("query", fields)
        features = features_among({n: v for n, v in fields.items() if n != query_field})
        roles = dict.fromkeys(features, "feature") | {query_field or "query": "query"}
        self._problems.fields.note(PART, fields, roles, "ranking.fields.")
        if not query_field:
            self._problems.note("no_query", row.place)
        self._log.add_impression(
            row,
            query_id=cells.get("id"),
            query=query_with(fields[query_field] if query_field else "", features),
            group=cells.get("user") or cells.get("session"),
            candidates=candidates,
        )

    def _candidates(self, row: Row) -> list[dict[str, Any]]:
        items = row.cells.get("items")
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise InputError(f"{row.place}: items: must be a list of objects, each with an `id`")
        self._problems.fields.note(PART, names_within(items), _SHOWN_ROLES, "items[].")
        candidates = [self._candidate(item, row.place) for item in items]
        if any(candidate["label"] is not None for candidate in candidates):
            return [candidate | {"label": candidate["label"] or 0} for candidate in candidates]
        return candidates

    def _candidate(self, item: dict[str, Any], place: str) -> dict[str, Any]:
        candidate: dict[str, Any] = {"id": as_id(item.get("id"), place, "an item's id")}
        fields, roles = fields_of(item, place), {}
        if fields:
            own = {self._rename.field(ours, fields) or theirs for ours, theirs in _SHOWN_NUMBERS}
            others = {name: value for name, value in fields.items() if name not in own}
            candidate[_IN_RANKING] = described = describe(others, self._rename)
            roles = dict.fromkeys(described.features, "feature")
            roles |= described.roles if described.is_explicit else {}
        for ours, theirs in _SHOWN_NUMBERS:
            name = self._rename.field(ours, fields) or theirs
            roles[name] = ours
            given = (value for value in (fields.get(name), item.get(theirs)) if value is not None)
            candidate[ours] = next(given, None)
        self._problems.fields.note(PART, fields, roles, "items[].fields.")
        return candidate
