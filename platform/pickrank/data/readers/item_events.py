"""Metarank's item events, which say what each item was at each time."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from pickrank.data.problems import Problems
from pickrank.data.readers.column_names import Renamer, normalize_name
from pickrank.data.readers.dates import Dates
from pickrank.data.readers.descriptions import Description, describe
from pickrank.data.readers.files import Row
from pickrank.errors import InputError
from pickrank.schema.fields import as_id

ITEM_EVENTS = ("item", "metadata")
EVENT_TYPES = ("ranking", "interaction", *ITEM_EVENTS, "user")
ITEM_EVENT_ROLES = {"event": "event", "timestamp": "timestamp", "item": "id", "fields": "fields"}
ITEM_EVENT_ROLES["id"] = "the event's id"


class _Update(NamedTuple):
    """An update is the fields that one event gave to an item."""

    time: float
    row: Row


class _Version(NamedTuple):
    """A version is an item as it was from some time on, with the event that made it so."""

    time: float
    description: Description
    row: Row


class ItemHistory:
    """This collects item events in any order. Ask it about items only after the last is added."""

    def __init__(
        self, rename: Renamer, problems: Problems, dates: Dates, part: str, of: str = "item"
    ) -> None:
        """The fields are listed as used or unused under `part`. With `of`, they may be users'."""
        self._of = of
        self._rename = rename
        self._problems = problems
        self._dates = dates
        self._part = part
        self._updates: dict[str, list[_Update]] = defaultdict(list)
        self._versions: dict[str, list[_Version]] = {}

    def __bool__(self) -> bool:
        return bool(self._updates or self._versions)

    def add(self, row: Row) -> None:
        item_id = as_id(row.cells.get(self._of), row.place, self._of)
        time = self._dates.seconds(row.cells.get("timestamp"), row.place)
        fields = fields_of(row.cells, row.place)
        self._updates[item_id].append(_Update(time, row._replace(cells=fields)))

    def at(self, item_id: str, time: float) -> Description | None:
        """Returns the item as it was then. Before its first event, it is as that event says.

        Items are often exported after the log, with the time of the export.
        """
        if not (versions := self._versions_of(item_id)):
            return None
        later = bisect_right(versions, time, key=attrgetter("time"))
        # What is known of a user only later may follow from the very pick.
        return None if self._of == "user" and not later else versions[max(later - 1, 0)].description

    def latest(self) -> Iterator[tuple[str, Row]]:
        """Yields each item's id with its content at the end of the log, in the order of the ids."""
        for item_id in sorted(self._updates.keys() | self._versions.keys()):
            if versions := self._versions_of(item_id):
                yield item_id, versions[-1].row._replace(cells=versions[-1].description.whole)

    def _versions_of(self, item_id: str) -> list[_Version]:
        if item_id in self._updates:
            self._versions[item_id] = self._replayed(self._updates.pop(item_id))
        return self._versions.get(item_id, [])

    def _replayed(self, updates: list[_Update]) -> list[_Version]:
        # The values break a tie in time, so that the order of the log cannot matter.
        updates.sort(key=lambda update: (update.time, str(update.row.cells)))
        fields: dict[str, Any] = {}
        versions: list[_Version] = []
        for time, simultaneous in groupby(updates, attrgetter("time")):
            for _, row in simultaneous:
                fields |= row.cells
            description = describe(fields, self._rename)
            if self._of == "user":
                roles = dict.fromkeys(description.features, "feature")
                description = Description({}, description.features, roles, is_explicit=False)
            self._problems.fields.note(self._part, fields, description.roles, f"{self._of}.fields.")
            if description.whole and not (versions and versions[-1].description == description):
                versions.append(_Version(time, description, row))
        return versions


def event_type(row: Row) -> str:
    return normalize_name(str(row.cells.get("event")))


def fields_of(event_or_item: dict[str, Any], place: str) -> dict[str, Any]:
    """Turns Metarank's `fields`, a list of {"name": …, "value": …}, into a dictionary."""
    fields = event_or_item.get("fields") or []
    try:
        return {normalize_name(field["name"]): field["value"] for field in fields}
    except (TypeError, KeyError, AttributeError):
        raise InputError(f"{place}: fields: must be a list of `name` and `value`") from None
