"""The `ubi` format holds the queries and events of User Behavior Insights (UBI).

A query lists the ids of its hits, and an event says what a user did with one of them. Neither
holds an item's content, which has to come from a catalogue. A list is a query's hits, over all its
pages. Where those were not logged, it is the items of the query's `impression` events.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from pickrank.ingest.column_names import normalize_name
from pickrank.ingest.descriptions import features_among
from pickrank.ingest.draft import QUERY, Draft, Spool, with_fault
from pickrank.ingest.formats.clicks import Clicks, in_order_of_time, report_faults
from pickrank.ingest.formats.listed import Format, timestamps_in
from pickrank.ingest.job import Job
from pickrank.ingest.sheet import Sheet, as_lists
from pickrank.ingest.values.times import Times
from pickrank.schema.fields import as_id, is_sequence

_HITS = ("query_response_hit_ids", "query_response_object_ids")
_ROLES = {"query_id": "query_id", "user_query": "query", "user_id": "group", "group": "group"}
_ROLES |= {"client_id": "group, if there is no user_id", "timestamp": "timestamp"}
_ROLES |= {"action_name": "the action", "query_attributes": "features"}
_ROLES |= {"event_attributes": "the item acted on"} | dict.fromkeys(_HITS, "candidates")
_ATTRIBUTE_ROLES = {"object": "candidate_id", "position": "position"}


class Ubi(Format):
    """It holds a row for each page and each `impression` event, with the ids that it showed."""

    def __init__(self, job: Job, name: str, clicks: Clicks) -> None:
        super().__init__(job, name)
        self._clicks, self._shown, self._users = clicks, Spool(), Spool()

    def add(self, sheet: Sheet) -> None:
        self.job.problems.fields.note_rows(self.name, len(sheet), sheet.columns, _ROLES)
        attributes = _objects_in(sheet, "event_attributes")
        objects = _objects_in(attributes, "object")
        self.note(attributes.columns, _ATTRIBUTE_ROLES, "event_attributes.")
        self.note(objects.columns, {"object_id": "candidate_id"}, "event_attributes.object.")
        features, roles = features_among(asked := _objects_in(sheet, "query_attributes"), self.job)
        self.note(asked.columns, roles, "query_attributes.")

        actions, items = sheet.cells("action_name"), objects.texts("object_id")
        pages = [
            a if is_sequence(a) and len(a) else b
            for a, b in zip(*map(sheet.nested, _HITS), strict=True)
        ]
        ordinals = _objects_in(attributes, "position").cells("ordinal")
        rows = pl.DataFrame(
            {
                "query_id": sheet.texts("query_id").replace("", None),
                f"{QUERY}text": sheet.texts("user_query").replace("", None),
                "user": sheet.texts("group" if "group" in self.job.rename.theirs else "user_id"),
                "client": sheet.texts("client_id"),
                "timestamp": timestamps_in(sheet),
                "place": sheet.places,
                "is_page": [action is None for action in actions],
                "hits": as_lists(sheet.each(pages, _ids, _HITS[0])),
                "ordinal": pl.Series(sheet.each(ordinals, _ordinal, "ordinal"), dtype=pl.Float64),
                **{QUERY + name: cells for name, cells in features.items()},
            }
        ).with_columns(pl.col("user", "client").replace("", None))
        is_sound = report_faults(sheet, self.job)
        shows = [
            normalize_name(str(a)) == "impression" and not self._clicks.is_pick(a) for a in actions
        ]
        is_shown = (rows["query_id"].is_not_null() & items.is_not_null() & pl.Series(shows)) | rows[
            "is_page"
        ]
        hits = pl.when("is_page").then("hits").otherwise(pl.concat_list(items))
        self._shown.add(rows.with_columns(hits=hits).filter(is_shown & pl.Series(is_sound)))
        self._users.add(rows.select("query_id", "user").drop_nulls().unique(maintain_order=True))
        acted = sheet.with_columns({"action": actions, "candidate_id": items})
        self._clicks.add_actions(acted[np.flatnonzero(~is_shown.to_numpy() & is_sound)])

    def draft(self) -> Draft:
        if not len(rows := self._shown.whole()):
            return Draft(rows, rows)
        seconds = Times.of(rows["timestamp"], self.job.reading.get("dates")).seconds(
            rows["timestamp"]
        )
        # Without an id no click can join it, but it is still a list that was shown.
        unnamed = (self.job.where(p) for p in rows.filter(pl.col("query_id").is_null())["place"])
        ids = (
            rows["query_id"].clone().scatter(rows["query_id"].is_null().arg_true(), list(unnamed))
            if rows["query_id"].null_count()
            else rows["query_id"]
        )
        rows = rows.with_columns(ids, seconds=seconds).sort(
            ~pl.col("is_page"), "seconds", maintain_order=True
        )
        shown = self._shown_once(rows)
        lengths = shown.group_by("query_id", maintain_order=True).agg(
            length=pl.len().cast(pl.Int64)
        )
        lengths = lengths.with_columns(start=pl.col("length").cum_sum() - pl.col("length"))

        text = pl.col(f"{QUERY}text")
        of_query = [name for name in rows.columns if name.startswith(QUERY)]
        lists = rows.group_by("query_id", maintain_order=True).agg(
            *(pl.col(name).first(ignore_nulls=True) for name in (*of_query, "client")),
            pl.col("timestamp", "seconds", "place").first(),
            queries=text.filter("is_page").drop_nulls().n_unique(),
        )
        users = self._users.whole().group_by("query_id").agg(pl.col("user").min())
        lists = lists.join(users, "query_id", "left", maintain_order="left")
        lists = lists.join(lengths, "query_id", "left", maintain_order="left")
        self._note("no_candidates", lists.filter(pl.col("length").is_null()))
        lists = lists.drop_nulls("length").with_columns(group=pl.coalesce("user", "client"))
        self._note("no_query", lists.filter(text.is_null()))
        why = pl.lit("another query has the same id; give each list its own")
        draft = Draft(with_fault(lists, pl.col("queries") > 1, why), shown.select("id"))
        return in_order_of_time(draft, lists["seconds"])

    def _shown_once(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns each query's hits, or else the items of its events by their ordinals."""
        hits = rows.select("query_id", "is_page", "ordinal", "place", id="hits").explode("id")
        hits = hits.drop_nulls("id")
        is_spare = ~pl.col("is_page") & pl.col("is_page").any().over("query_id")
        spare = hits.filter(is_spare)["place"]
        examples = (f"{self.job.where(place)} ('impression')" for place in spare)
        self.job.problems.note_many("not_a_pick", len(spare), examples)
        hits = hits.filter(~is_spare).sort(
            "query_id", "ordinal", nulls_last=True, maintain_order=True
        )
        # An id that one page has twice stays, and makes its list a broken one.
        is_new = pl.col("place") == pl.col("place").first().over("query_id", "id")
        later = hits.with_columns(is_new=is_new).filter(
            pl.col("place") != pl.col("place").first().over("query_id")
        )
        later = later.group_by("place", maintain_order=True).agg(pl.col("is_new", "is_page").any())
        self._note("later_page", later.filter("is_new", "is_page"))
        self._note("repeated_event", later.filter(~pl.col("is_new")))
        return hits.filter(is_new)

    def _note(self, kind: str, rows: pl.DataFrame) -> None:
        self.job.note(kind, rows["place"].to_numpy())


def _objects_in(sheet: Sheet, name: str) -> Sheet:
    return sheet.within([cell if isinstance(cell, dict) else {} for cell in sheet.cells(name)])


def _ids(hits: Iterable[Any]) -> list[str]:
    if not is_sequence(hits):
        raise ValueError("must be a list of ids")
    return list(map(as_id, hits))


def _ordinal(cell: Any) -> float | None:
    """Returns where an event's item was shown."""
    ordinal = cell.get("index") if isinstance(cell, dict) else cell
    try:
        return None if ordinal is None else float(ordinal)
    except (TypeError, ValueError):
        raise ValueError("is not a number") from None
