"""The `ubi` format holds the queries and events of User Behavior Insights (UBI).

A query lists the ids of its hits, and an event says what a user did with one of them. Neither
holds an item's content, which has to come from a catalogue.
"""

import math
from typing import Any

from pickrank.data.problems import Problems
from pickrank.data.readers.column_names import normalize_name
from pickrank.data.readers.descriptions import features_among
from pickrank.data.readers.events import EventLog, query_with
from pickrank.data.readers.files import Row
from pickrank.data.readers.spill import Groups
from pickrank.errors import InputError, quote
from pickrank.schema.fields import as_id
from pickrank.schema.unused import names_within

_PART = "ubi"
_HITS = ("query_response_hit_ids", "query_response_object_ids")
_ROLES = {"query_id": "query_id", "user_query": "query", "client_id": "group"}
_ROLES |= {"timestamp": "timestamp", "action_name": "the action", "query_attributes": "features"}
_ROLES |= {"event_attributes": "the item acted on"} | dict.fromkeys(_HITS, "candidates")
_ATTRIBUTE_ROLES = {"object": "candidate_id", "position": "position"}


class UbiReader:
    """This reader adds UBI's queries to an event log as impressions, and its events as actions.

    A list is a query's hits, over all its pages. Where those were not logged, it is the items of
    the query's `impression` events.
    """

    def __init__(self, log: EventLog, problems: Problems) -> None:
        self._log = log
        self._problems = problems
        # Each query id's query records and impression events.
        self._shown: Groups[Row] = Groups()

    def add(self, row: Row) -> None:
        cells = row.cells
        self._problems.fields.note_row(_PART, cells, _ROLES)
        action, query_id = cells.get("action_name"), cells.get("query_id")
        if action is None:
            # Without an id no click can join it, but it is still a list that was shown.
            key = row.place if query_id is None else as_id(query_id, row.place, "query_id")
            self._shown.add(key, row)
            return
        self._note_attributes(row)
        item_id = _attribute(row, "object", "object_id")
        is_impression = normalize_name(str(action)) == "impression" and not self._log.is_pick(
            action
        )
        if is_impression and query_id not in (None, "") and item_id is not None:
            self._shown.add(as_id(query_id, row.place, "query_id"), row)
        else:
            self._log.add_action(row, action=action, query_id=query_id, item_id=item_id)

    def finish(self) -> None:
        """Adds the lists to the log. Call it after the last row, as rows come in any order."""
        for query_id in self._shown:
            rows = self._shown[query_id]
            try:
                self._add_list(query_id, sorted(rows, key=self._log.time_of))
            except InputError as error:
                self._problems.broken(error, [row.cells for row in rows])

    def close(self) -> None:
        self._shown.close()

    def _add_list(self, query_id: str, rows: list[Row]) -> None:
        pages = [row for row in rows if row.cells.get("action_name") is None]
        events = [row for row in rows if row.cells.get("action_name") is not None]
        if ids := self._hits(pages):
            examples = (f"{event.place} ('impression')" for event in events[:3])
            self._problems.note_many("not_a_pick", len(events), examples)
        else:
            in_order = sorted(events, key=_ordinal)
            shown = (
                as_id(_attribute(e, "object", "object_id"), e.place, "object_id") for e in in_order
            )
            ids = list(dict.fromkeys(shown))
            self._problems.note_many("repeated_event", len(events) - len(ids), [rows[-1].place])

        first = (pages or events)[0]
        query = _only_query(query_id, pages) or _first_filled(events, "user_query")
        if ids and query is None:
            self._problems.note("no_query", first.place)
        self._log.add_impression(
            first,
            query_id=query_id,
            query=query_with("" if query is None else query, self._features(first)),
            group=_first_filled(pages or events, "client_id"),
            candidates=[{"id": id_} for id_ in ids],
        )

    def _features(self, query: Row) -> dict[str, Any]:
        attributes = query.cells.get("query_attributes")
        features = features_among(attributes) if isinstance(attributes, dict) else {}
        roles = dict.fromkeys(features, "feature")
        self._problems.fields.note(_PART, names_within(attributes), roles, "query_attributes.")
        return features

    def _hits(self, pages: list[Row]) -> list[Any]:
        """Returns the hits of a query's pages, which are in the order of time."""
        ids: list[Any] = []
        earlier: set[str] = set()
        for page in pages:
            hits = page.cells.get(_HITS[0]) or page.cells.get(_HITS[1]) or []
            if not isinstance(hits, list):
                raise InputError(f"{page.place}: {_HITS[0]}: must be a list of ids")
            new = [hit for hit in hits if str(hit) not in earlier]
            if page is not pages[0]:
                self._problems.note("later_page" if new else "repeated_event", page.place)
            ids += new
            earlier.update(map(str, new))
        return ids

    def _note_attributes(self, event: Row) -> None:
        note, path = self._problems.fields.note, "event_attributes."
        note(_PART, names_within(_attribute(event)), _ATTRIBUTE_ROLES, path)
        names = names_within(_attribute(event, "object"))
        note(_PART, names, {"object_id": "candidate_id"}, f"{path}object.")


def _only_query(query_id: str, pages: list[Row]) -> Any:
    """Returns the query of a list's pages, after checking that they do not differ in it."""
    query = _first_filled(pages, "user_query")
    for page in pages:
        if page.cells.get("user_query") not in (None, "", query):
            raise InputError(
                f"{page.place}: another query has the id {quote(query_id)}, at "
                f"{pages[0].place}; give each list its own"
            )
    return query


def _first_filled(rows: list[Row], name: str) -> Any:
    return next((row.cells[name] for row in rows if row.cells.get(name) not in (None, "")), None)


def _ordinal(event: Row) -> float:
    """Returns where an event's item was shown. Those with no position go last."""
    ordinal = _attribute(event, "position", "ordinal")
    if isinstance(ordinal, dict):
        ordinal = ordinal.get("index")
    try:
        return math.inf if ordinal is None else float(ordinal)
    except (TypeError, ValueError):
        raise InputError(f"{event.place}: ordinal: {quote(ordinal)} is not a number") from None


def _attribute(event: Row, *path: str) -> Any:
    """Returns a value within `event_attributes`, or None if any part of the path is missing."""
    value: Any = event.cells.get("event_attributes")
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
