"""Reading the feedback store back as lists, with the embeddings that serving computed."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import sqlalchemy as sql

from pickrank.data.columns import Indices, factorised, is_none, members_of, objects
from pickrank.data.contents import DESCRIBED_COLUMNS, Contents
from pickrank.data.dataset import Source
from pickrank.data.item_lists import ItemLists, NamedItems
from pickrank.data.lists import Lists
from pickrank.data.packing import merged
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError
from pickrank.feedback.events import lists_of_events, newest_listed_event
from pickrank.feedback.impression import LOGGED_COLUMNS
from pickrank.feedback.store import FeedbackStore, contents_of, where_in
from pickrank.feedback.tables import contents, corrections, impressions, picks, reviews
from pickrank.settings import ATTRIBUTION_SECONDS
from pickrank.system.progress import log

Request = dict[str, Any]


@dataclass(frozen=True)
class Feedback(Source):
    """A model's impressions up to the time `last`, oldest first.

    One that has no pick may still get one if it was shown after `waiting_from`, and else is silent.
    """

    model: str
    last: float
    waiting_from: float
    # Without any tuning, so that these lists can be joined with any others.
    encoder: EncoderPin | None
    # Whether every list has the candidates past `top_n`. A corrected one always has, since its
    # answer is of all its candidates.
    has_unshown: bool = False
    fewest_shown: int = 1

    @classmethod
    def of(
        cls,
        model: str,
        until: float | None = None,
        attribution_seconds: float = ATTRIBUTION_SECONDS,
    ) -> "Feedback":
        store, newest = FeedbackStore(), None
        if store.exists():
            query = impressions.select().filter_by(model=model)
            with store.transaction() as connection:
                newest_first = query.order_by(impressions.c.shown_at.desc())
                newest = connection.execute(newest_first.limit(1)).first()
        elsewhere = newest_listed_event(store, model) if store.exists() else None
        if not (newest or elsewhere):
            raise InputError(
                f"feedback:{model}: nothing is recorded; run `pickrank serve {model} --feedback`"
            )
        encoder = _encoder_of(json.loads(newest.request)) if newest else None
        last = min(until or math.inf, max(newest.shown_at if newest else 0, elsewhere or 0))
        return cls(model, last, time.time() - attribution_seconds, encoder and encoder.frozen)

    def __str__(self) -> str:
        return f"feedback:{self.model}"

    def __iter__(self) -> Iterator[Lists]:
        elsewhere = (
            () if self.has_unshown else lists_of_events(FeedbackStore(), self.model, self.last)
        )
        return chain(merged(self._pages()), elsewhere)

    def _pages(self) -> Iterator[Lists]:
        store, query = FeedbackStore(), impressions.select().filter_by(model=self.model)
        count = cut = foreign = 0
        for page in store.pages(query.where(impressions.c.shown_at <= self.last)):
            with store.transaction() as connection:
                whole, shown = self._page(connection, page)
            lists = _cut_to(whole, shown)
            cut += int((shown < whole.lengths).sum())
            lost = [is_none(s.inputs) & ~s.has_embedding for s in (lists.queries, lists.items)]
            is_foreign = lost[0][lists.query_of]
            is_foreign[lists.list_of[lost[1][lists.item_of]]] = True
            foreign += int(is_foreign.sum())
            if lists := lists.where(~is_foreign):
                numbered = enumerate(lists.query_ids, count + 1)
                places = objects(f"{self} record {n} (query_id {id_!r})" for n, id_ in numbered)
                count += len(lists)
                yield lists.with_columns(places=places)
        if foreign:
            log.warning(
                f"{foreign:,} impressions are left out: they have only an old encoder's vectors"
            )
        if cut:
            log.warning(
                f"top_n cut {cut:,} impressions, so the promise will cover only such short lists"
            )

    def _page(
        self, connection: sql.Connection, page: Sequence[sql.Row[Any]]
    ) -> tuple[Lists, Indices]:
        """Returns some impressions with all their candidates, and how many of each count."""
        request_of = {row.request_id: json.loads(row.request) for row in page}
        keys = set(chain.from_iterable(map(contents_of, request_of.values())))
        stored = {row.key: row for row in where_in(connection, contents.c.key, list(keys))}
        # One that lacks a content was written while `forget` removed a text that it shares.
        page = [
            row
            for row in page
            if request_of[row.request_id]["shown"] >= self.fewest_shown
            and all(key in stored for key in contents_of(request_of[row.request_id]))
        ]
        ids, requests = [row.request_id for row in page], [request_of[r.request_id] for r in page]
        picked, corrected = _answers(connection, ids)

        # Tuning changes only the queries' vectors.
        logged = list(zip(requests, map(_encoder_of, requests), strict=True))
        queries, query_of = _contents(
            stored, [(r["query"], by == self.encoder) for r, by in logged]
        )
        hold = [(r["items"], (by and by.frozen) == self.encoder) for r, by in logged]
        items, item_of = _contents(stored, [(key, own) for keys, own in hold for key in keys])
        lengths = np.array([len(request["ids"]) for request in requests], np.int64)
        columns = _logged_columns(requests)

        times = np.array([row.shown_at for row in page], np.float64)
        is_answered = np.array([id_ in picked or id_ in corrected for id_ in ids], bool)
        labels = np.where(is_answered, 0, np.nan).astype(np.float32).repeat(lengths)
        for id_, start in zip(ids, (lengths.cumsum() - lengths).tolist(), strict=True):
            labels[[start + position for position in picked.get(id_, ())]] = 1
        is_whole = np.array([self.has_unshown or id_ in corrected for id_ in ids], bool)
        columns["shown_shares"][is_whole] = 1
        columns |= {"query_ids": objects(ids), "timestamps": times, "labels": labels}
        if sql.inspect(connection).has_table(reviews.name):  # Since version 5.
            reviewed = {row.request_id for row in where_in(connection, reviews.c.request_id, ids)}
            columns["selected"] = np.array([id_ in reviewed for id_ in ids], np.float32)
        columns["silent"] = (~is_answered & (times <= self.waiting_from)).astype(np.float32)
        lists = Lists(queries, items, query_of, item_of, lengths, columns, self.encoder)
        return lists, np.where(is_whole, lengths, [r["shown"] for r in requests]).astype(np.int64)


def _encoder_of(request: Request) -> EncoderPin | None:
    """Returns an impression's encoder. Fields that were added since get their defaults."""
    return EncoderPin(**request["encoder"]) if request["encoder"] else None


def _answers(connection: sql.Connection, ids: list[str]) -> tuple[dict[str, list[int]], set[str]]:
    """Returns the positions that were picked from those impressions, and the corrected ones."""
    picked = defaultdict(list)
    for pick in where_in(connection, picks.c.request_id, ids):
        picked[pick.request_id].append(pick.position)
    if not sql.inspect(connection).has_table(corrections.name):  # Version 1 has none.
        return picked, set()
    return picked, {row.request_id for row in where_in(connection, corrections.c.request_id, ids)}


def _contents(
    stored: dict[str, sql.Row[Any]], uses: list[tuple[str, bool]]
) -> tuple[Contents, Indices]:
    """Each use is a content's key, and whether its vector is of the current encoder."""
    distinct, row_of = factorised(uses)
    descriptions = [[*json.loads(stored[key].description), None] for key, _ in distinct]
    columns = {
        column.name: column.kind.from_json([description[at] for description in descriptions])
        for at, column in enumerate(DESCRIBED_COLUMNS)
    }
    vectors = objects(bytes(stored[key].vector) if holds else None for key, holds in distinct)
    return Contents.from_columns(**columns, embeddings=vectors), row_of


def _logged_columns(requests: list[Request]) -> dict[str, Any]:
    """Returns the impressions' columns. Where an impression lacks one, it gets the default."""
    columns = {}
    for column in LOGGED_COLUMNS:
        if column.level == "list":
            values = [request.get(str(column.field), column.default) for request in requests]
        else:
            each = (r.get(column.name) or [column.default] * len(r["ids"]) for r in requests)
            values = list(chain.from_iterable(each))
        columns[column.name] = column.kind.from_json(values)
    return columns


def _cut_to(lists: Lists, shown: Indices) -> Lists:
    """Returns the lists with their first candidates, and only the features of the others."""
    # The catalogue's features, as they were when it was served, came with each item.
    lists = lists.with_columns(features=lists.candidate_features)
    is_cut = (lists.positions >= shown[lists.list_of]) & lists.features.has_any
    sizes = np.bincount(lists.list_of[is_cut], minlength=len(lists))
    items = NamedItems.from_columns(features=lists.features[is_cut])
    unshown = ItemLists(np.where(sizes, sizes, -1), np.arange(len(items)), items)
    members = members_of(lists.starts, shown)
    return replace(lists.with_columns(unshown_features=unshown), lengths=shown).reordered(members)
