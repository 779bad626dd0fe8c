"""Clicks are joined to impressions, the lists that were shown, by their query id."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pickrank.data.problems import Problems
from pickrank.data.readers.files import Row
from pickrank.data.readers.spill import Groups
from pickrank.errors import InputError, quote
from pickrank.schema.fields import as_id, is_sequence, values_in


class _Click(NamedTuple):
    """A click names an item, and keeps its own place in the data for messages."""

    place: str
    item_id: str


class ClickJoin:
    """The join collects impressions and clicks, and yields each impression with its picks.

    Events may come in any order and may be repeated, as they are in real logs.
    """

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._events: Groups[Row | _Click] = Groups()
        self._times: dict[str, float] = {}

    def add_impression(self, record: Row, time: float = 0) -> None:
        query_id = as_id(record.cells.get("query_id"), record.place, "query_id")
        self._events.add(query_id, record)
        earliest = self._times.get(query_id, time)
        self._times[query_id] = min(time, earliest)

    def add_click(self, place: str, query_id: Any, item_id: Any) -> None:
        if query_id is None or query_id == "" or item_id is None:
            self._problems.note("unjoined", place)
        else:
            click = _Click(place, as_id(item_id, place, "the clicked item's id"))
            self._events.add(as_id(query_id, place, "query_id"), click)

    def records(self) -> Iterator[Row]:
        """Yields one record for each impression, with the clicked items among its picks.

        If impressions have times, they are sorted by time and then by id, so that the order of the
        log cannot matter.
        """
        query_ids = list(self._events)
        if any(self._times.values()):
            query_ids.sort(key=lambda query_id: (self._times.get(query_id, 0), query_id))
        for query_id in query_ids:
            events = self._events[query_id]
            clicks = [event for event in events if isinstance(event, _Click)]
            impressions = [event for event in events if isinstance(event, Row)]
            if not impressions:
                examples = (f"{click.place} (list {quote(query_id)})" for click in clicks)
                self._problems.note_many("unknown_list", len(clicks), examples)
                continue
            try:
                record = self._only_impression(query_id, impressions)
                yield self._with_picks(record, clicks)
            except InputError as error:
                self._problems.broken(error, [impression.cells for impression in impressions])

    def close(self) -> None:
        self._events.close()

    def _only_impression(self, query_id: str, impressions: list[Row]) -> Row:
        """Returns the first impression of a query id, after checking that the others repeat it."""
        first, *repeats = impressions
        for repeat in repeats:
            for name in ("query", "candidates"):
                if repeat.cells.get(name) != first.cells.get(name):
                    raise InputError(
                        f"{repeat.place}: another list has the id {quote(query_id)}, at "
                        f"{first.place}; give each list its own"
                    )
            self._problems.note("repeated_event", repeat.place)
        return first

    def _with_picks(self, record: Row, clicks: list[_Click]) -> Row:
        shown = _shown_ids(record)
        clicked = set()
        for place, item_id in clicks:
            if item_id not in shown:
                self._problems.note("pick_not_shown", f"{place} (item {quote(item_id)})")
            elif item_id in clicked:
                self._problems.note("repeated_event", place)
            else:
                clicked.add(item_id)
        own = record.cells.get("chosen")
        chosen = [*values_in(own), *sorted(clicked)]
        # Only an empty list of its own says that nothing was picked.
        if chosen or is_sequence(own):
            return record._replace(cells=record.cells | {"chosen": chosen, "is_silent": False})
        return record._replace(cells=record.cells | {"chosen": None, "is_silent": True})


def _shown_ids(record: Row) -> set[str]:
    """Returns the ids of a record's candidates. A candidate without an id goes by its index."""
    candidates = record.cells.get("candidates")
    if not isinstance(candidates, list):
        raise InputError(f"{record.place}: candidates: must be a list")
    ids = set()
    for index, candidate in enumerate(candidates):
        id_ = candidate.get("id") if isinstance(candidate, dict) else None
        ids.add(as_id(index if id_ is None else id_, record.place, "id"))
    return ids
