"""The feedback store as records, with the embeddings that serving computed."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import sqlalchemy as sql

from pickrank.data.readers.reader import EncodedRecords
from pickrank.encoders.pretrained import EncoderPin
from pickrank.errors import InputError
from pickrank.feedback.store import FeedbackStore, contents, impressions, picks, where_in
from pickrank.schema.images import Image
from pickrank.system.progress import log

_PAGE = 500


def feedback_records(
    model: str, until: float | None = None, unshown: bool = False
) -> EncodedRecords:
    """Each impression as a record, oldest first. With `unshown`, with every candidate requested."""
    store = FeedbackStore()
    newest = None
    if store.exists():
        query = impressions.select().filter_by(model=model).order_by(impressions.c.shown_at.desc())
        with store.transaction() as connection:
            newest = connection.execute(query.limit(1)).first()
    if not newest:
        raise InputError(
            f"feedback:{model}: nothing is recorded; run `pickrank serve {model} --feedback`"
        )
    encoder = json.loads(newest.request)["encoder"]
    last = newest.shown_at if until is None else min(until, newest.shown_at)
    records = _records(store, model, last, encoder, unshown)
    return EncodedRecords(records, encoder and EncoderPin(**encoder), f"feedback:{model}")


def _records(
    store: FeedbackStore, model: str, last: float, encoder: Any, unshown: bool
) -> Iterator[dict[str, Any]]:
    order = impressions.c.shown_at, impressions.c.request_id
    query = impressions.select().filter_by(model=model).where(order[0] <= last).order_by(*order)
    after, cut, foreign = (0.0, ""), 0, 0
    while True:
        with store.transaction() as connection:
            page = connection.execute(query.where(sql.tuple_(*order) > after).limit(_PAGE)).all()
            requests = [json.loads(row.request) for row in page]
            keys = {key for request in requests for key in (request["query"], *request["items"])}
            stored = {row.key: row for row in where_in(connection, contents.c.key, list(keys))}
            picked = defaultdict(list)
            for pick in where_in(connection, picks.c.request_id, [row.request_id for row in page]):
                picked[pick.request_id].append(pick.position)
        if not page:
            break
        after = page[-1].shown_at, page[-1].request_id
        for row, request in zip(page, requests, strict=True):
            is_current = request["encoder"] == encoder
            count = len(request["ids"]) if unshown else request["shown"]
            cut += count < len(request["ids"])
            used = (stored[key] for key in (request["query"], *request["items"][:count]))
            if not is_current and any(json.loads(each.description)[0] is None for each in used):
                foreign += 1
                continue
            scores = request["base_scores"] or [None] * count
            yield {
                "query_id": row.request_id,
                "group": request["group"],
                "timestamp": row.shown_at,
                # A store of format 1 did not record it.
                "shown_share": 1.0 if unshown else request.get("shown_share", 1.0),
                "query": _item(stored[request["query"]], is_current),
                "candidates": [
                    _item(stored[request["items"][at]], is_current)
                    | {"id": request["ids"][at], "base_score": scores[at]}
                    | {"propensity": request["propensities"][at]}
                    for at in range(count)
                ],
                "chosen": [request["ids"][at] for at in picked[row.request_id]],
            }
    if foreign:
        log.warning(
            f"{foreign:,} impressions are left out: they have only an old encoder's vectors"
        )
    if cut:
        log.warning(
            f"top_n cut {cut:,} impressions, so calibration on them suits only such short lists"
        )


def _item(content: sql.Row[Any], is_current: bool) -> dict[str, Any]:
    """The vector of an encoder that has since been replaced is left out, to be made anew."""
    text, digest = json.loads(content.description)
    vector = np.frombuffer(content.vector, "<f4") if is_current else None
    return {"text": text, "image": digest and Image(digest), "embedding": vector}
