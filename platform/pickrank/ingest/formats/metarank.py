"""The `metarank` format holds the event log of the Metarank ranking service.

A `ranking` event is a list that was shown, an `interaction` is what a user did with one of its
items, and an `item` or `metadata` event sets an item's fields.
"""

import math
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from pickrank.errors import quote, suggest
from pickrank.ingest.column_names import normalize_name
from pickrank.ingest.descriptions import described, features_among
from pickrank.ingest.draft import FEATURE, QUERY, Draft, Spool, column_of
from pickrank.ingest.field_use import as_named
from pickrank.ingest.formats.clicks import Clicks, in_order_of_time, report_faults
from pickrank.ingest.formats.item_events import (
    EVENT_TYPES,
    ITEM_EVENT_ROLES,
    ITEM_EVENTS,
    ItemEvents,
    as_of,
    fields_in,
    of_kinds,
)
from pickrank.ingest.formats.listed import Format, promote_faults
from pickrank.ingest.item_columns import PARTS, items_in, overlaid
from pickrank.ingest.job import Job
from pickrank.ingest.sheet import Sheet
from pickrank.ingest.values.times import Times
from pickrank.schema.fields import as_text

_ROLES = ITEM_EVENT_ROLES | {"id": "query_id", "items": "candidates", "item": "candidate_id"}
_ROLES |= {
    "user": "group",
    "session": "group, if there is no user",
    "ranking": "query_id",
    "type": "the action",
}
_SHOWN_NUMBERS = {"base_score": "relevancy", "label": "label"}
_SHOWN_ROLES = {**as_named("id", "label", "fields"), "relevancy": "base_score"}
_CANDIDATES_AT_A_TIME = 2**19


class Metarank(Format):
    """Each candidate gets the content that its item had when it was shown."""

    def __init__(self, job: Job, name: str, clicks: Clicks) -> None:
        super().__init__(job, name)
        self._clicks = clicks
        self._items = ItemEvents(job, job.rename, name)
        self._users = ItemEvents(job, job.rename, name, of="user")
        # Once the draft is made, the items as they were at each time.
        self.versions = pl.DataFrame()

    def add(self, sheet: Sheet) -> None:
        self.job.problems.fields.note_rows(self.name, len(sheet), sheet.columns, _ROLES)
        for row, kind in enumerate(normalize_name(str(cell)) for cell in sheet.cells("event")):
            if kind not in EVENT_TYPES:
                why = f"event: {quote(kind)} is unknown; {suggest(kind, EVENT_TYPES)}"
                sheet.faults.setdefault(row, why)
        sheet = sheet[np.flatnonzero(report_faults(sheet, self.job))]
        self._items.add(of_kinds(sheet, *ITEM_EVENTS))
        self._users.add(of_kinds(sheet, "user"))
        if len(actions := of_kinds(sheet, "interaction")):
            self.note(actions.within(fields_in(actions)).columns, {}, "interaction.fields.")
            names = {"ranking": "query_id", "item": "candidate_id", "type": "action"}
            self._clicks.add_actions(actions.renamed(names))
        rankings = of_kinds(sheet, "ranking")
        is_empty = np.array([items == [] for items in rankings.nested("items")], bool)
        self.job.note("no_candidates", rankings.places[is_empty])
        if len(rankings := rankings[np.flatnonzero(~is_empty)]):
            self._add_rankings(rankings)

    def _add_rankings(self, sheet: Sheet) -> None:
        fields = sheet.within(fields_in(sheet))
        query = self.job.rename.field("query", fields.columns) or ""
        features, roles = features_among(fields.without([query]), self.job)
        self.note(fields.columns, roles | {query or "query": "query"}, "ranking.fields.")
        cells = list(map(as_text, fields.cells(query)))
        self.job.note("no_query", sheet.places[[cell is None for cell in cells]])
        groups = [u or s for u, s in zip(sheet.cells("user"), sheet.cells("session"), strict=True)]
        own = sheet.renamed({"id": "query_id", "timestamp": "timestamp"}).with_columns(
            {"group": groups}
        )
        columns = self.list_columns(own, items_in(sheet, cells, "query"))
        columns |= {QUERY + name: series for name, series in features.items()}

        lists = [each or [{}] for each in sheet.each(sheet.nested("items"), _checked, "items")]
        sheet.refuse([each == [{}] for each in lists], "items: must be a list of objects")
        lengths = np.fromiter(map(len, lists), np.int64)
        items = sheet.within(list(chain.from_iterable(lists)), sheet.places.repeat(lengths))
        self._add_candidates(items, np.arange(len(lists)).repeat(lengths))
        promote_faults(items, sheet, lengths, "items")
        columns |= {"length": pl.Series(lengths), "place": pl.Series(sheet.places)}
        self._lists.add(columns | sheet.fault_columns())

    def _add_candidates(self, items: Sheet, list_of: np.ndarray) -> None:
        self.note(items.columns, _SHOWN_ROLES, "items[].")
        fields, rename = items.within(fields_in(items)), self.job.rename
        names = {
            rename.field(ours, fields.columns) or theirs: ours
            for ours, theirs in _SHOWN_NUMBERS.items()
        }
        columns, roles = described(fields.without(names), self.job, rename)
        self.note(fields.columns, roles | names, "items[].fields.")
        columns["id"] = items.texts("id")
        items.refuse(columns["id"].is_null(), "id: is missing; fill it")
        for name, ours in names.items():
            beside = {ours: items.untyped(_SHOWN_NUMBERS[ours], str)}
            columns |= overlaid(beside, {ours: fields.untyped(name, str)})
        # Where some items have a label, the others have 0.
        label = pl.col("label")
        filled = pl.when(label.is_not_null().any().over(pl.Series(list_of))).then(
            label.fill_null(0)
        )
        self._candidates.add(pl.DataFrame(columns).with_columns(filled))

    def draft(self) -> Draft:
        draft, users = super().draft(), self._users.versions()
        self.versions = self._items.versions()
        if not len(lists := draft.lists):
            return draft
        cells = column_of(lists, "timestamp")
        seconds = Times.of(cells, self.job.reading.get("dates")).seconds(cells)
        if users.width > 3:
            # What is known of a user only later may follow from the very pick.
            known = as_of(users, lists["group"], seconds.fill_null(0)).rename(lambda n: QUERY + n)
            lists = pl.DataFrame(overlaid(known.to_dict(), lists.to_dict()))
        # Items are often exported after the log, so before its first event one is as that says.
        since = pl.when(pl.col("id").is_first_distinct()).then(-math.inf).otherwise("since")
        versions = self.versions.with_columns(since=since)
        times, spool = seconds.fill_null(0).to_numpy().repeat(lists["length"].to_numpy()), Spool()
        for start in range(0, len(times), _CANDIDATES_AT_A_TIME):
            shown = draft.candidates.slice(start, _CANDIDATES_AT_A_TIME)
            own_times = pl.Series(times[start : start + _CANDIDATES_AT_A_TIME])
            items = as_of(versions, shown["id"], own_times) if len(versions) else shown.select("id")
            spool.add(self._with_content(shown, items))
        return in_order_of_time(replace(draft, lists=lists, candidates=spool.whole()), seconds)

    def _with_content(self, shown: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
        """Takes a title or the like, else the catalogue's content, else a text of odd fields."""
        known = self.job.catalogue.ids.tolist() if self.job.catalogue else []
        is_new = ~shown["id"].is_in(pl.Series(known, dtype=pl.String).implode())
        is_explicit = [
            column_of(side, "is_explicit", pl.Boolean).fill_null(False) for side in (items, shown)
        ]
        has_text = [column_of(side, "text").is_not_null() for side in (items, shown)]
        source = (
            pl.when(is_explicit[0])
            .then(0)
            .when(is_explicit[1])
            .then(1)
            .when(is_new & has_text[0])
            .then(0)
            .when(is_new & has_text[1])
            .then(1)
        )
        parts = {
            part: pl.when(source == 0)
            .then(column_of(items, part, dtype))
            .when(source == 1)
            .then(column_of(shown, part, dtype))
            for part, dtype in zip(PARTS, (pl.String, pl.Binary, pl.Binary), strict=True)
            if part in items or part in shown
        }
        features = {
            name: cells for name, cells in items.to_dict().items() if name.startswith(FEATURE)
        }
        return pl.DataFrame(overlaid(features, shown.to_dict())).with_columns(**parts)


def _checked(items: Any) -> list[Any]:
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError("must be a list of objects, each with an `id`")
    return items
