"""An event log reports the lists that were shown, and the actions on them, in separate rows.

This module holds what the formats of such logs have in common.
"""

from collections.abc import Collection
from typing import Any

from pickrank.data.problems import Problems
from pickrank.data.readers.clicks import ClickJoin
from pickrank.data.readers.column_names import normalize_name
from pickrank.data.readers.dates import Dates
from pickrank.data.readers.files import Row
from pickrank.errors import quote
from pickrank.schema.fields import is_sequence


class EventLog:
    """An event log passes impressions, and the actions that count as picks, to a `ClickJoin`."""

    def __init__(
        self, join: ClickJoin, problems: Problems, dates: Dates, pick_actions: Collection[str]
    ) -> None:
        self._join = join
        self._problems = problems
        self._dates = dates
        self._pick_actions = {normalize_name(action) for action in pick_actions}

    def add_impression(
        self, row: Row, *, query_id: Any, query: Any, group: Any, candidates: list[Any]
    ) -> None:
        """Adds a list that was shown to a user. An empty list is counted and left out."""
        if not candidates:
            self._problems.note("no_candidates", row.place)
            return
        record = {
            "query": query,
            "group": group,
            "query_id": query_id,
            "candidates": candidates,
            "timestamp": row.cells.get("timestamp"),
        }
        self._join.add_impression(row._replace(cells=record), self.time_of(row))

    def add_action(self, row: Row, *, action: Any, query_id: Any, item_id: Any) -> None:
        """Adds what a user did with an item. An action that is no pick is counted and left out."""
        if self.is_pick(action):
            self._join.add_click(row.place, query_id, item_id)
        else:
            self._problems.note("not_a_pick", f"{row.place} ({quote(action)})")

    def is_pick(self, action: Any) -> bool:
        return normalize_name(str(action)) in self._pick_actions

    def time_of(self, row: Row) -> float:
        """Returns an event's time in seconds since 1970, or 0 if it has no timestamp."""
        return self._dates.seconds(row.cells.get("timestamp"), row.place)


def query_with(content: Any, features: dict[str, Any]) -> dict[str, Any]:
    """Returns a query in the record format, from its text or its vector."""
    query = {"embedding" if is_sequence(content) else "text": content}
    return query | ({"features": features} if features else {})
