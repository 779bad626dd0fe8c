"""Reading the feedback store back as records, with the embeddings that serving computed."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
import sqlalchemy as sql
from pydantic_core import to_json

from pickrank.data.contents import DESCRIBED_COLUMNS
from pickrank.data.lists import Lists
from pickrank.data.readers.reader import EncodedRecords
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError
from pickrank.feedback.impression import LOGGED_COLUMNS
from pickrank.feedback.store import FeedbackStore, contents_of, where_in
from pickrank.feedback.tables import contents, corrections, impressions, picks
from pickrank.schema.features import decoded
from pickrank.settings import ATTRIBUTION_SECONDS
from pickrank.system.progress import log


def feedback_records(
    model: str,
    until: float | None = None,
    unshown: bool = False,
    attribution_seconds: float = ATTRIBUTION_SECONDS,
) -> EncodedRecords:
    """Returns a model's impressions, oldest first. `unshown` adds the candidates past `top_n`.

    A corrected impression has those too, since its answer is of all its candidates. Any other that
    has no pick may still get one until it is `attribution_seconds` old, and is silent from then on.
    """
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
    # Without any tuning, so that these lists can be joined with any others.
    encoder = _encoder_of(json.loads(newest.request))
    encoder = encoder and encoder.frozen
    last = newest.shown_at if until is None else min(until, newest.shown_at)
    records = _records(store, model, last, encoder, unshown, time.time() - attribution_seconds)
    return EncodedRecords(records, encoder, f"feedback:{model}")


def _records(
    store: FeedbackStore,
    model: str,
    last: float,
    encoder: EncoderPin | None,
    unshown: bool,
    waiting_from: float,
) -> Iterator[dict[str, Any]]:
    query = impressions.select().filter_by(model=model).where(impressions.c.shown_at <= last)
    cut = foreign = 0
    for page in store.pages(query):
        requests = [json.loads(row.request) for row in page]
        keys = {key for request in requests for key in contents_of(request)}
        with store.transaction() as connection:
            stored = {row.key: row for row in where_in(connection, contents.c.key, list(keys))}
            request_ids = [row.request_id for row in page]
            picked = defaultdict(list)
            corrected = set()
            for pick in where_in(connection, picks.c.request_id, request_ids):
                picked[pick.request_id].append(pick.position)
            if sql.inspect(connection).has_table(corrections.name):  # Version 1 has none.
                found = where_in(connection, corrections.c.request_id, request_ids)
                corrected = {correction.request_id for correction in found}
        for row, request in zip(page, requests, strict=True):
            # Tuning changes only the queries' vectors.
            logged_by = _encoder_of(request)
            items_hold = (logged_by and logged_by.frozen) == encoder
            holds = [logged_by == encoder, *repeat(items_hold, len(request["items"]))]
            is_whole = unshown or row.request_id in corrected
            count = len(request["ids"]) if is_whole else request["shown"]
            cut += count < len(request["ids"])
            used = [stored.get(key) for key in contents_of(request)]
            if not all(used):  # It was written while `forget` removed a text that it shares.
                continue
            query_item, *candidates = items = [
                _item(content, own) for content, own in zip(used, holds, strict=True) if content
            ]
            if any(
                item["text"] is None and item["embedding"] is None for item in items[: 1 + count]
            ):
                foreign += 1
                continue
            record = {
                "query_id": row.request_id,
                "timestamp": row.shown_at,
                "query": query_item,
                "candidates": candidates,
                "chosen": [request["ids"][at] for at in picked[row.request_id]],
            }
            _add_logged_columns(record, request)
            record["candidates"] = candidates[:count]
            if features := [c["features"] for c in candidates[count:] if c.get("features")]:
                record["unshown_features"] = f"[{','.join(features)}]"
            if is_whole:
                record["shown_share"] = 1.0
            is_answered = record["chosen"] or row.request_id in corrected
            record["is_waiting"] = not is_answered and row.shown_at > waiting_from
            record["is_silent"] = not (is_answered or record["is_waiting"])
            record["shown"] = request["shown"]
            yield record
    if foreign:
        log.warning(
            f"{foreign:,} impressions are left out: they have only an old encoder's vectors"
        )
    if cut:
        log.warning(
            f"top_n cut {cut:,} impressions, so the promise will cover only such short lists"
        )


def _encoder_of(request: dict[str, Any]) -> EncoderPin | None:
    """Returns an impression's encoder. Fields that were added since get their defaults."""
    return EncoderPin(**request["encoder"]) if request["encoder"] else None


def _add_logged_columns(record: dict[str, Any], request: dict[str, Any]) -> None:
    """Copies an impression's columns into its record. A column that it lacks gets its default."""
    for column in LOGGED_COLUMNS:
        field = str(column.field)
        if column.level == "list":
            record[field] = request.get(field, column.default)
        else:
            values = request.get(column.name) or repeat(column.default)
            for candidate, value in zip(record["candidates"], values, strict=False):
                if column is Lists.features and candidate.get(field):
                    # The catalogue's features, as they were when it was served, come with its item.
                    value = to_json({**decoded(candidate[field]), **decoded(value)}).decode()
                candidate[field] = value


def _item(content: sql.Row[Any], is_current: bool) -> dict[str, Any]:
    """Returns a stored content as an item. A replaced encoder's vector is left out."""
    described = zip(DESCRIBED_COLUMNS, json.loads(content.description), strict=False)
    item = {str(column.field): column.kind.from_json(value) for column, value in described}
    return item | {"embedding": np.frombuffer(content.vector, "<f4") if is_current else None}
