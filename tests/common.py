"""Data and helpers that several test files share."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import torch

import synthetic
from pickrank.data.dataset import Source
from pickrank.data.lists import Lists
from pickrank.feedback.export import Feedback
from pickrank.ingest.problems import Problems
from pickrank.ingest.reader import Reader
from pickrank.nn.pairs import make_pairs
from synthetic import read_lists


def dump_of(database):
    with closing(sqlite3.connect(database)) as connection:
        return "\n".join(connection.iterdump())


# One list of four candidates, for the models that `synthetic` trains.
RECORD = synthetic.records(1, seed=5, lengths=(4, 5))[0]
REQUEST = {"query": RECORD["query"], "candidates": RECORD["candidates"]}


def post_rank(client, **changes):
    reply = client.post("/v1/rank", json=REQUEST | changes).json()
    return reply["request_id"], [result["id"] for result in reply["results"]]


def post_pick(client, request_id, *chosen):
    return client.post("/v1/feedback", json={"request_id": request_id, "chosen": chosen})


# One shop's log in several formats, with ids and texts that a careless reader would change.
LONG_ID = "12345678901234567890"
SHOP_ITEMS = {"007": "blue hat", "7": "red cup", "NA": 'a "tall"\nmug, 茶', LONG_ID: "green; tea"}
# id, query, items shown, picks
SHOP_SHOWN = [
    ("q1", "red mug", ["007", "7"], ["7"]),
    ("q2", "чай", ["NA", LONG_ID, "7"], [LONG_ID]),
]
SHOP_TIMES = {"q1": "2026-03-13T09:30:00Z", "q2": "2026-04-01T10:00:00Z"}
SHOP_RECORDS = [
    {"query_id": id_, "query": query, "timestamp": SHOP_TIMES[id_], "chosen": picks}
    | {"candidates": [{"id": item, "text": SHOP_ITEMS[item]} for item in items]}
    for id_, query, items, picks in SHOP_SHOWN
]
SHOP_TABLE = pd.DataFrame(
    {"query_id": id_, "query": query, "timestamp": SHOP_TIMES[id_], "position": at}
    | {"candidate_id": item, "candidate": SHOP_ITEMS[item], "chosen": int(item in picks)}
    for id_, query, items, picks in SHOP_SHOWN
    for at, item in enumerate(items)
)
SHOP_CATALOGUE = [{"id": id_, "title": text, "price": "9.50"} for id_, text in SHOP_ITEMS.items()]


def ubi_event(action, query_id, item):
    attributes = {"object": {"object_id": item}, "position": {"ordinal": 1}}
    return {"action_name": action, "query_id": query_id, "event_attributes": attributes}


UBI_QUERIES = [
    {
        "query_id": id_,
        "user_query": query,
        "query_response_hit_ids": items,
        "timestamp": SHOP_TIMES[id_],
    }
    for id_, query, items, _ in SHOP_SHOWN
]
UBI_EVENTS = [ubi_event("click", "q1", 7), ubi_event("click", "q2", LONG_ID)]


def described(lists):
    columns = (
        lists.query_ids,
        lists.ids,
        lists.labels,
        lists.timestamps,
        lists.content_hashes(),
        lists.content_keys,
    )
    return [list(column) for column in columns]


def assert_reads_as_shop(data, **reading):
    assert described(read_lists(data, **reading)) == described(read_lists(SHOP_RECORDS))


def problems_in(data, **reading):
    problems = Problems("count")
    list(Reader(reading, problems=problems).shards(data))
    return {row["kind"]: (row["count"], row["examples"][0]) for row in problems.as_rows()}


def pairs_of(*label_lists, rule="unpicked"):
    labels = torch.tensor([label for labels in label_lists for label in labels]).float()
    list_of = torch.repeat_interleave(torch.tensor([len(labels) for labels in label_lists]))
    return make_pairs(labels, list_of, len(label_lists), rule)


# Lists that neither the `model` fixture nor `untrained` has seen.
FRESH_RECORDS = synthetic.records(120, seed=3)
FRESH_REQUEST = {"query": FRESH_RECORDS[0]["query"], "candidates": FRESH_RECORDS[0]["candidates"]}


def served_version(client):
    return client.post("/v1/rank", json=FRESH_REQUEST).json()["model"]["version"]


GOOD_RECORD = {"query": "red mug", "candidates": ["blue hat", "red cup"], "chosen": ["1"]}

TEXT_QUERY = "reset my password"

JSON_HEADERS = {"Content-Type": "application/json"}


def numbered(records):
    return [record | {"query_id": number} for number, record in enumerate(records)]


def as_read(data, **reading):
    """Each list as its query's text, its candidates' texts and their labels."""
    lists = read_lists(data, **reading)
    texts, ends = lists.items.texts[lists.item_of], lists.lengths.cumsum()
    return [
        (query, texts[start:end].tolist(), lists.labels[start:end].tolist())
        for query, start, end in zip(
            lists.queries.texts[lists.query_of], lists.starts, ends, strict=True
        )
    ]


def unused_in(data, **reading):
    """Each unused field's name, with the name that was probably meant."""
    reader = Reader(reading, problems=Problems("count"))
    list(reader.shards(data))
    parts = reader.problems.fields.as_rows()
    return {name: meant for part in parts for name, meant in part["unused"].items()}


def written(folder, name, *lines):
    (folder / name).write_text("".join(f"{line}\n" for line in lines))
    return folder / name


TOOLS = [{"id": "saw", "text": "Hand saw"}, {"id": "awl", "text": "Scratch awl"}]
TOOLS += [{"id": "axe", "text": "Felling axe"}]


def metarank_fields(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def item_event(item, day="2026-01-01", **fields):
    event = {"event": "item", "id": f"{item}-{day}", "timestamp": f"{day}T00:00:00Z", "item": item}
    return event | {"fields": metarank_fields(**fields)}


def assert_same_results(ours, theirs):
    """A batch, or a row that an earlier batch left in a cache, changes a reply by rounding."""
    assert [each["id"] for each in ours] == [each["id"] for each in theirs]
    for name in ("score", "relevance", "probability", "score_std"):
        values = ([each[name] for each in side] for side in (ours, theirs))
        assert next(values) == pytest.approx(next(values), rel=1e-3, abs=1e-4)


def feedback_records(model, **options):
    """Each stored impression's id, its user, the ids shown and those picked."""
    lists = Lists.joined(list(Feedback.of(model, **options)))
    each = (lists[np.array([row])] for row in range(len(lists)))
    return [
        {"query_id": one.query_ids[0], "group": one.groups[0], "shown": one.ids.tolist()}
        | {"chosen": one.ids[one.picked].tolist(), "lists": one}
        | {"is_waiting": bool(np.isnan(one.labels[0]) and not one.silent[0])}
        for one in each
    ]


class Stored(Source):
    """Lists that stand for feedback."""

    def __init__(self, lists):
        self.lists = lists

    def __iter__(self):
        return iter([self.lists])
