"""The `metarank` format holds the event log of the Metarank ranking service.

A `ranking` event is a list that was shown, an `interaction` is what a user did with one of its
items, and an `item` or `metadata` event sets an item's fields.
"""

from collections import defaultdict
from typing import Any, NamedTuple

from pickrank.data.problems import Problems
from pickrank.data.readers.column_names import Renamer, normalize_name
from pickrank.data.readers.events import EventLog
from pickrank.data.readers.files import Row
from pickrank.data.readers.items import item_of_fields
from pickrank.errors import InputError, quote, suggest
from pickrank.schema.fields import as_id

_EVENT_TYPES = ("ranking", "interaction", "item", "metadata", "user")


class _FieldUpdate(NamedTuple):
    """An update is the value that an item event gave to a field, and the time when it did."""

    time: float
    value: Any

    def replaces(self, other: "_FieldUpdate") -> bool:
        # The values break a tie in time, so that the order of the log cannot matter.
        return (self.time, str(self.value)) > (other.time, str(other.value))


class MetarankReader:
    """This reader adds rankings and interactions to an event log, and remembers items' fields."""

    def __init__(self, log: EventLog, rename: Renamer, problems: Problems) -> None:
        self._log = log
        self._rename = rename
        self._problems = problems
        # Item id → field name → the latest update.
        self._items: dict[str, dict[str, _FieldUpdate]] = defaultdict(dict)

    def add(self, row: Row) -> None:
        match normalize_name(str(row.cells.get("event"))):
            case "ranking":
                self._add_ranking(row)
            case "interaction":
                self._add_interaction(row)
            case "item" | "metadata":
                self._update_item(row)
            case "user":
                pass  # A model ranks for a query, and has no use for a user's fields.
            case other:
                cure = suggest(other, _EVENT_TYPES)
                raise InputError(f"{row.place}: event: {quote(other)} is unknown; {cure}")

    def with_item_content(self, record: Row) -> Row:
        """Gives a record's candidates the content that item events have set for them.

        Call it after the last row is added, because item events may come last in the log.
        """
        if not self._items:
            return record
        candidates = [self._with_content(candidate) for candidate in record.cells["candidates"]]
        return record._replace(cells=record.cells | {"candidates": candidates})

    def _with_content(self, candidate: Any) -> Any:
        if not isinstance(candidate, dict):
            return candidate
        updates = self._items.get(str(candidate.get("id")))
        if not updates:
            return candidate
        fields = {name: update.value for name, update in updates.items()}
        return candidate | item_of_fields(fields, self._rename)

    def _add_ranking(self, row: Row) -> None:
        cells = row.cells
        fields = _fields(cells, row.place)
        candidates = self._candidates(row)
        query_field = self._rename.field("query", fields)
        if not query_field:
            self._problems.note("no_query", row.place)
        self._log.add_impression(
            row,
            query_id=cells.get("id"),
            query=fields[query_field] if query_field else "",
            group=cells.get("user") or cells.get("session"),
            candidates=candidates,
        )

    def _candidates(self, row: Row) -> list[dict[str, Any]]:
        items = row.cells.get("items")
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise InputError(f"{row.place}: items: must be a list of objects, each with an `id`")
        is_graded = any(item.get("label") is not None for item in items)
        candidates = []
        for item in items:
            candidate = item_of_fields(_fields(item, row.place), self._rename)
            candidate["id"] = as_id(item.get("id"), row.place, "an item's id")
            candidate["base_score"] = item.get("relevancy")
            if is_graded:
                candidate["label"] = item.get("label") or 0
            candidates.append(candidate)
        return candidates

    def _add_interaction(self, row: Row) -> None:
        cells = row.cells
        self._log.add_action(
            row, action=cells.get("type"), query_id=cells.get("ranking"), item_id=cells.get("item")
        )

    def _update_item(self, row: Row) -> None:
        item_id = as_id(row.cells.get("item"), row.place, "item")
        latest = self._items[item_id]
        time = self._log.time_of(row)
        for name, value in _fields(row.cells, row.place).items():
            update = _FieldUpdate(time, value)
            if name not in latest or update.replaces(latest[name]):
                latest[name] = update


def _fields(event_or_item: dict[str, Any], place: str) -> dict[str, Any]:
    """Turns Metarank's `fields`, a list of {"name": …, "value": …}, into a dictionary."""
    fields = event_or_item.get("fields") or []
    try:
        return {normalize_name(field["name"]): field["value"] for field in fields}
    except (TypeError, KeyError, AttributeError):
        raise InputError(f"{place}: fields: must be a list of `name` and `value`") from None
