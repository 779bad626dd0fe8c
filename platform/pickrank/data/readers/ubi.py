"""The `ubi` format holds the queries and events of User Behavior Insights (UBI).

A query lists the ids of its hits, and an event says what a user did with one of them. Neither
holds an item's content, which has to come from a catalogue.
"""

from typing import Any

from pickrank.data.readers.events import EventLog
from pickrank.data.readers.files import Row
from pickrank.errors import InputError


class UbiReader:
    """This reader adds UBI's queries to an event log as impressions, and its events as actions."""

    def __init__(self, log: EventLog) -> None:
        self._log = log

    def add(self, row: Row) -> None:
        if row.cells.get("action_name") is None:
            self._add_query(row)
        else:
            self._add_event(row)

    def _add_query(self, row: Row) -> None:
        cells = row.cells
        hits = cells.get("query_response_hit_ids") or cells.get("query_response_object_ids") or []
        if not isinstance(hits, list):
            raise InputError(f"{row.place}: query_response_hit_ids: must be a list of ids")
        query_id = cells.get("query_id")
        if query_id is None:
            # Without an id no click can join it, but it is still a list that was shown.
            query_id = row.place
        self._log.add_impression(
            row,
            query_id=query_id,
            query=cells.get("user_query"),
            group=cells.get("client_id"),
            candidates=[{"id": hit} for hit in hits],
        )

    def _add_event(self, row: Row) -> None:
        cells = row.cells
        self._log.add_action(
            row,
            action=cells["action_name"],
            query_id=cells.get("query_id"),
            item_id=_object_id(cells),
        )


def _object_id(event: dict[str, Any]) -> Any:
    """Returns `event_attributes.object.object_id`, or None if any part of that path is missing."""
    value: Any = event
    for name in ("event_attributes", "object", "object_id"):
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value
