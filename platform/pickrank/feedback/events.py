"""Picks as events in time: those made elsewhere, those imported, and all for live counts."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sql

from pickrank.data.columns import objects
from pickrank.data.contents import Contents
from pickrank.data.hashing import id_hashes
from pickrank.data.item_lists import entry_json
from pickrank.data.lists import RETRIEVED, Lists
from pickrank.feedback.store import FeedbackStore, group_key
from pickrank.feedback.tables import events, histories
from pickrank.signals.pick_table import Picks

# Live counts take a model's newest picks. On so busy a site, older ones have faded anyway.
_MOST_LIVE = 50_000
_PAGE = 10_000


class Occasion(NamedTuple):
    """What one user picked at one time. An item has an id, a hash of its content, or both."""

    group: str
    at: float
    items: Sequence[tuple[str | None, int | None]]
    value: float | None = None


def add_occasions(
    store: FeedbackStore, model: str, kind: str, occasions: Sequence[Occasion]
) -> None:
    """Commits picks that belong to no impression. A user's pick of one time is stored once."""
    of_events, of_histories = [], []
    for group, at, items, value in occasions:
        for id_, content in dict.fromkeys(items):
            named = json.dumps([model, group, round(at, 3), id_ or content]).encode()
            key = {"request_id": hashlib.sha256(named).hexdigest()[:32], "position": 0}
            key |= {"model": model, "group_key": group_key(group)}
            of_histories.append(key | {"shown_at": at, "entry": entry_json(id_, content)})
            of_events.append(
                key
                | {"kind": kind, "at": at, "item": id_ and json.dumps(id_)}
                | {"user": json.dumps(group) if kind == "list" else None}
                | {"value": value and value / len(set(items))}
            )
    store.upgrade()
    if of_events:
        with store.transaction() as connection:
            connection.execute(store.insert_events(), of_events)
            connection.execute(store.insert(histories).on_conflict_do_nothing(), of_histories)


def summary_of_events(store: FeedbackStore, model: str) -> tuple[Any, ...]:
    """Returns a few numbers that change whenever the model's live picks do."""
    store.upgrade()
    newest = sql.select(events.c.at, events.c.position).filter_by(model=model)
    rows = newest.order_by(events.c.at.desc()).limit(_MOST_LIVE).subquery()
    sums = sql.func.count(), sql.func.sum(rows.c.at), sql.func.sum(rows.c.position)
    with store.transaction() as connection:
        return tuple(connection.execute(sql.select(*sums)).one())


def live_picks(store: FeedbackStore, model: str, after: float | None) -> Picks:
    """Returns the newest picks after that time, oldest first. One without a user is its own."""
    query = sql.select(events).filter_by(model=model).where(events.c.item.is_not(None))
    query = query.where(events.c.at > (after or -np.inf), events.c.at <= time.time() + 60)
    with store.transaction() as connection:
        rows = connection.execute(query.order_by(events.c.at.desc()).limit(_MOST_LIVE)).all()[::-1]
    return Picks(
        users=id_hashes(row.group_key or row.request_id for row in rows),
        items=id_hashes(json.loads(row.item) for row in rows),
        times=np.array([row.at for row in rows], np.float64),
        shown=objects(id_hashes(json.loads(row.shown or "[]")) for row in rows),
    )


def lists_of_events(store: FeedbackStore, model: str, last: float) -> Iterator[Lists]:
    """Gives the picks that were made elsewhere as interactions, for a model that retrieves."""
    order = events.c.at, events.c.group_key, events.c.request_id
    query = sql.select(events).filter_by(model=model, kind="list").where(events.c.at <= last)
    with store.transaction() as connection:
        if not sql.inspect(connection).has_table(events.name):  # Since version 5.
            return
        rows = connection.execute(query.order_by(*order)).all()
    occasions = [
        (json.loads(user), at, [json.loads(row.item) for row in own])
        for (user, at), own in groupby(rows, lambda row: (row.user, row.at))
    ]
    blank = Contents.from_columns(texts=objects([""]))
    for start in range(0, len(occasions), _PAGE):
        groups, times, picks = zip(*occasions[start : start + _PAGE], strict=True)
        ids, count = objects(id_ for own in picks for id_ in (*own, "")), len(groups)
        columns = {
            "places": objects(f"feedback:{model} pick {start + n + 1}" for n in range(count)),
            "groups": objects(groups),
            "timestamps": np.array(times),
            "whole_catalogue": np.full(count, RETRIEVED, np.float32),
            "ids": ids,
            "labels": (ids != "").astype(np.float32),
        }
        lengths, first = np.array([len(own) + 1 for own in picks]), np.zeros(len(ids), np.int64)
        yield Lists(blank, blank, first[:count], first, lengths, columns)


def newest_listed_event(store: FeedbackStore, model: str) -> float | None:
    with store.transaction() as connection:
        if not sql.inspect(connection).has_table(events.name):
            return None
        newest = sql.select(sql.func.max(events.c.at)).filter_by(model=model, kind="list")
        at: float | None = connection.scalar(newest)
    return at
