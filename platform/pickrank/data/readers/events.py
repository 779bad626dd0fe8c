"""Metarank's events, and User Behavior Insights' queries and events."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from pickrank.data.problems import Problems
from pickrank.data.readers.clicks import ClickJoin
from pickrank.data.readers.column_names import Renamer, spelled
from pickrank.data.readers.dates import Dates
from pickrank.data.readers.files import Row
from pickrank.data.readers.items import item_of_fields
from pickrank.errors import InputError, quote, suggest
from pickrank.schema.records import as_id

_METARANK_EVENTS = ("ranking", "interaction", "item", "metadata", "user")


class EventLog:
    def __init__(
        self,
        join: ClickJoin,
        problems: Problems,
        rename: Renamer,
        dates: Dates,
        pick_actions: Collection[str],
    ) -> None:
        self._join = join
        self._problems = problems
        self._rename = rename
        self._dates = dates
        self._pick_actions = {spelled(action) for action in pick_actions}
        # For each item and field: when it was last set, and its value.
        self._items: dict[str, dict[str, tuple[float, Any]]] = defaultdict(dict)

    def add_metarank(self, row: Row) -> None:
        cells = row.cells
        match spelled(str(cells.get("event"))):
            case "ranking":
                self._ranking(row)
            case "interaction":
                self._action(row, cells.get("type"), cells.get("ranking"), cells.get("item"))
            case "item" | "metadata":
                known = self._items[as_id(cells.get("item"), row.place, "item")]
                time = self._time(row)
                for name, value in _fields(cells, row.place).items():
                    new = time, value
                    known[name] = max(known.get(name, new), new, key=lambda e: (e[0], str(e[1])))
            case "user":
                pass  # A model ranks for a query, and has no use for a user's fields.
            case other:
                cure = suggest(other, _METARANK_EVENTS)
                raise InputError(f"{row.place}: event: {quote(other)} is unknown; {cure}")

    def add_ubi(self, row: Row) -> None:
        cells = row.cells
        if cells.get("action_name") is not None:
            item: Any = cells
            for name in ("event_attributes", "object", "object_id"):
                item = item.get(name) if isinstance(item, dict) else None
            self._action(row, cells["action_name"], cells.get("query_id"), item)
            return
        hits = cells.get("query_response_hit_ids") or cells.get("query_response_object_ids") or []
        if not isinstance(hits, list):
            raise InputError(f"{row.place}: query_response_hit_ids: must be a list of ids")
        record = {"query": cells.get("user_query"), "group": cells.get("client_id")}
        # Without an id no click can join it, but it is still a list that was shown.
        query_id = row.place if cells.get("query_id") is None else cells["query_id"]
        self._shown(row, query_id, record, [{"id": id_} for id_ in hits])

    def with_items(self, record: Row) -> Row:
        """Gives bare candidates what item events, which may come last in the log, say of them."""
        if not self._items:
            return record

        def described(candidate: Any) -> Any:
            if not isinstance(candidate, dict) or not (
                known := self._items.get(str(candidate.get("id")))
            ):
                return candidate
            fields = {name: value for name, (_, value) in known.items()}
            return candidate | item_of_fields(fields, self._rename)

        candidates = [described(candidate) for candidate in record.cells["candidates"]]
        return record._replace(cells=record.cells | {"candidates": candidates})

    def _ranking(self, row: Row) -> None:
        cells, fields = row.cells, _fields(row.cells, row.place)
        items = cells.get("items")
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise InputError(f"{row.place}: items: must be a list of objects, each with an `id`")
        is_graded = any(item.get("label") is not None for item in items)
        candidates = [
            item_of_fields(_fields(item, row.place), self._rename)
            | {"id": as_id(item.get("id"), row.place, "an item's id")}
            | {"base_score": item.get("relevancy")}
            | ({"label": item.get("label") or 0} if is_graded else {})
            for item in items
        ]
        if not (name := self._rename.field("query", fields)):
            self._problems.note("no_query", row.place)
        record = {
            "query": fields[name] if name else "",
            "group": cells.get("user") or cells.get("session"),
        }
        self._shown(row, cells.get("id"), record, candidates)

    def _shown(
        self, row: Row, query_id: Any, record: dict[str, Any], candidates: list[Any]
    ) -> None:
        if not candidates:
            self._problems.note("no_candidates", row.place)
            return
        record |= {"query_id": query_id, "candidates": candidates}
        record["timestamp"] = row.cells.get("timestamp")
        self._join.shown(row._replace(cells=record), self._time(row))

    def _action(self, row: Row, action: Any, query_id: Any, item: Any) -> None:
        if spelled(str(action)) in self._pick_actions:
            self._join.clicked(row.place, query_id, item)
        else:
            self._problems.note("not_a_pick", f"{row.place} ({quote(action)})")

    def _time(self, row: Row) -> float:
        moment = self._dates.read(row.cells.get("timestamp"), row.place)
        return moment.timestamp() if moment else 0


def _fields(holder: dict[str, Any], place: str) -> dict[str, Any]:
    try:
        return {spelled(field["name"]): field["value"] for field in holder.get("fields") or []}
    except (TypeError, KeyError, AttributeError):
        raise InputError(f"{place}: fields: must be a list of `name` and `value`") from None
