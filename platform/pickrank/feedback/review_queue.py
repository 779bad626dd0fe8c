"""The recent impressions that are most worth a person's label."""

import json
from typing import Any

import sqlalchemy as sql

from pickrank.data.contents import DESCRIBED_COLUMNS, Contents
from pickrank.feedback.store import FeedbackStore, where_in
from pickrank.feedback.tables import contents, corrections, impressions, picks

_NEWEST, _QUEUED, _LONGEST_TEXT = 1_000, 30, 2_000
_TEXT = DESCRIBED_COLUMNS.index(Contents.texts)


def review_queue(store: FeedbackStore, model: str) -> list[dict[str, Any]]:
    """Returns unanswered texts, once each, with the closest call between two results first."""
    store.upgrade()
    answered = (
        sql.exists().where(t.c.request_id == impressions.c.request_id) for t in (picks, corrections)
    )
    query = sql.select(impressions.c.request_id, impressions.c.request, sql.or_(*answered))
    query = query.where(impressions.c.model == model).order_by(impressions.c.shown_at.desc())
    with store.transaction() as connection:
        rows = [
            (id_, json.loads(r), done) for id_, r, done in connection.execute(query.limit(_NEWEST))
        ]
        known = {request["query"] for _, request, done in rows if done}
        waiting = {
            r["query"]: (id_, r) for id_, r, _ in rows if r["query"] not in known and "margin" in r
        }
        closest = sorted(waiting.values(), key=lambda each: each[1]["margin"])[:_QUEUED]
        keys = {key for _, request in closest for key in (request["query"], *request["items"])}
        texts = {
            row.key: (json.loads(row.description)[_TEXT] or "")[:_LONGEST_TEXT]
            for row in where_in(connection, contents.c.key, list(keys))
        }
    return [
        {
            "request_id": request_id,
            "query": texts[request["query"]],
            "candidates": [
                {"id": id_, "text": texts.get(key, "")[:200]}
                for id_, key in zip(request["ids"], request["items"], strict=True)
            ],
        }
        for request_id, request in closest
        if texts.get(request["query"])
    ]
