"""Metarank's item and user events, which say what each item or user was at each time."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from pickrank.ingest.column_names import Renamer, normalize_name
from pickrank.ingest.descriptions import described, features_among
from pickrank.ingest.draft import Spool
from pickrank.ingest.formats.clicks import report_faults
from pickrank.ingest.formats.listed import timestamps_in
from pickrank.ingest.job import Job
from pickrank.ingest.sheet import Row, Sheet
from pickrank.ingest.values.times import NO_TIME, Times
from pickrank.system.storage import Location

ITEM_EVENTS = ("item", "metadata")
EVENT_TYPES = ("ranking", "interaction", *ITEM_EVENTS, "user")
ITEM_EVENT_ROLES = {"event": "event", "timestamp": "timestamp", "item": "id", "fields": "fields"}
ITEM_EVENT_ROLES["id"] = "the event's id"


class ItemEvents:
    """It collects the events of items, or with `of` those of users, in any order."""

    def __init__(self, job: Job, rename: Renamer, part: str, of: str = "item") -> None:
        """The fields are listed as used or unused under `part`."""
        self._job, self._rename, self._part, self._of = job, rename, part, of
        self._events, self._fields = Spool(), list[Row]()
        self._folder = Location(".")

    def add(self, sheet: Sheet) -> None:
        if not len(sheet):
            return
        ids, fields = sheet.texts(self._of), fields_in(sheet)
        sheet.refuse(ids.is_null(), f"{self._of} is missing; fill it")
        events = pl.DataFrame({"id": ids, "timestamp": timestamps_in(sheet), "place": sheet.places})
        is_sound, self._folder = report_faults(sheet, self._job), sheet.folder
        self._events.add(events.filter(is_sound))
        self._fields += (own for own, is_kept in zip(fields, is_sound, strict=True) if is_kept)

    def versions(self) -> pl.DataFrame:
        """Returns a row for each time at which an item changed, sorted by `id` and by `since`."""
        if not len(events := self._events.whole()):
            return pl.DataFrame(schema={"id": pl.String, "since": pl.Float64})
        cells = events["timestamp"]
        seconds = Times.of(cells, self._job.reading.get("dates")).seconds(cells)
        for event in events.filter(cells.is_not_null() & seconds.is_null()).iter_rows(named=True):
            self._job.broken(event["place"], NO_TIME.format(repr(event["timestamp"])), event)
        # The values break a tie in time, so that the order of the log cannot matter.
        updates = zip(
            events["id"],
            seconds.fill_null(0),
            map(str, self._fields),
            events["place"],
            self._fields,
            strict=True,
        )
        keys, states = [], []
        for id_, of_item in groupby(sorted(updates, key=itemgetter(0, 1, 2)), itemgetter(0)):
            state: Row = {}
            for since, simultaneous in groupby(of_item, itemgetter(1)):
                for *_, place, fields in simultaneous:  # noqa: B007
                    state = state | fields
                keys.append((id_, since, place))
                states.append(state)
        frame = pl.DataFrame(keys, schema=["id", "since", "place"], orient="row")
        sheet = Sheet.of_objects(states, frame["place"].to_numpy(), self._folder)
        if self._of == "user":
            columns, roles = features_among(sheet, self._job)
        else:
            columns, roles = described(sheet, self._job, self._rename)
        self._job.problems.fields.note(self._part, sheet.columns, roles, f"{self._of}.fields.")
        return frame.with_columns(**columns).filter(report_faults(sheet, self._job))


def as_of(versions: pl.DataFrame, ids: pl.Series, times: pl.Series) -> pl.DataFrame:
    """Returns the version that each id had at each time, or blanks."""
    wanted = pl.DataFrame({"id": ids, "time": times}).with_row_index().sort("time")
    known = versions.select("id", "since").with_row_index("version").sort("since")
    found = wanted.join_asof(
        known, left_on="time", right_on="since", by="id", check_sortedness=False
    )
    return versions.drop("id", "since", "place").select(
        pl.all().gather(found.sort("index")["version"])
    )


def of_kinds(sheet: Sheet, *kinds: str) -> Sheet:
    """Returns the events of those types."""
    types = [normalize_name(str(cell)) for cell in sheet.cells("event")]
    return sheet[np.flatnonzero([each in kinds for each in types])]


def fields_in(sheet: Sheet) -> list[Row]:
    """Turns each row's `fields`, a list of {"name": …, "value": …}, into a dictionary."""

    def as_row(fields: Any) -> Row:
        try:
            return {normalize_name(field["name"]): field["value"] for field in fields}
        except (TypeError, KeyError, AttributeError):
            raise ValueError("must be a list of `name` and `value`") from None

    return [each or {} for each in sheet.each(sheet.nested("fields"), as_row, "fields")]
