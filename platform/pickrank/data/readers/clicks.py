"""Joining lists that were shown to the clicks on them, in any order and however often repeated."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pickrank.data.problems import Problems
from pickrank.data.readers.files import Row
from pickrank.data.readers.spill import Groups
from pickrank.errors import InputError, quote
from pickrank.schema.records import as_id


class _Click(NamedTuple):
    place: str
    item: str


class ClickJoin:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._events: Groups[Row | _Click] = Groups()
        self._times: dict[str, float] = {}

    def add_impression(self, record: Row, time: float = 0) -> None:
        """Lists come out by `time`, and then by id, so that the order of the log cannot matter."""
        key = as_id(record.cells.get("query_id"), record.place, "query_id")
        self._events.add(key, record)
        self._times[key] = min(time, self._times.get(key, time))

    def add_click(self, place: str, query_id: Any, item_id: Any) -> None:
        if query_id is None or query_id == "":
            self._problems.note("unjoined", place)
        else:
            click = _Click(place, as_id(item_id, place, "the clicked item's id"))
            self._events.add(as_id(query_id, place, "query_id"), click)

    def records(self) -> Iterator[Row]:
        keys = list(self._events)
        if any(self._times.values()):
            keys.sort(key=lambda key: (self._times.get(key, 0), key))
        for key in keys:
            events = self._events[key]
            clicks = [event for event in events if isinstance(event, _Click)]
            if not (lists := [event for event in events if isinstance(event, Row)]):
                examples = (f"{click.place} (list {quote(key)})" for click in clicks)
                self._problems.note_many("unknown_list", len(clicks), examples)
                continue
            try:
                yield self._joined(key, lists, clicks)
            except InputError as error:
                self._problems.broken(error, [record.cells for record in lists])

    def close(self) -> None:
        self._events.close()

    def _joined(self, key: str, lists: list[Row], clicks: list[_Click]) -> Row:
        record, *repeats = lists
        for repeat in repeats:
            if any(repeat.cells.get(n) != record.cells.get(n) for n in ("query", "candidates")):
                raise InputError(
                    f"{repeat.place}: another list has the id {quote(key)}, at {record.place}; "
                    "give each list its own"
                )
            self._problems.note("repeated_event", repeat.place)
        shown, picks = _shown_ids(record), set()
        for place, item in clicks:
            if item not in shown:
                self._problems.note("pick_not_shown", f"{place} (item {quote(item)})")
            elif item in picks:
                self._problems.note("repeated_event", place)
            else:
                picks.add(item)
        logged = record.cells.get("chosen")
        logged = logged if isinstance(logged, list) else [] if logged is None else [logged]
        return record._replace(cells=record.cells | {"chosen": [*logged, *sorted(picks)]})


def _shown_ids(record: Row) -> set[str]:
    if not isinstance(candidates := record.cells.get("candidates"), list):
        raise InputError(f"{record.place}: candidates: must be a list")
    ids = [candidate.get("id") if isinstance(candidate, dict) else None for candidate in candidates]
    return {as_id(at if id_ is None else id_, record.place, "id") for at, id_ in enumerate(ids)}
