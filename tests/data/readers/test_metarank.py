import random

import pytest

from common import SHOP_ITEMS, SHOP_SHOWN, SHOP_TIMES, assert_reads_as_shop
from synthetic import write_jsonl


def metarank():
    def event(kind, id_, **cells):
        return {"event": kind, "id": id_, "timestamp": SHOP_TIMES.get(id_, "1700000000000")} | cells

    def fields(**values):
        return [{"name": name, "value": value} for name, value in values.items()]

    events = [
        event("item", "e", item=i, fields=fields(title=t, price=3)) for i, t in SHOP_ITEMS.items()
    ]
    for id_, query, items, picks in SHOP_SHOWN:
        shown = [{"id": item} for item in items]
        events.append(event("ranking", id_, fields=fields(query=query), items=shown))
        events.append(event("interaction", "c", ranking=id_, type="click", item=picks[0]))
    return events


@pytest.mark.parametrize("seed", range(3))
def test_metarank_events_in_any_order_and_repeated(tmp_path, seed):
    events = metarank() * 2
    random.Random(seed).shuffle(events)
    write_jsonl(tmp_path / "a.jsonl", events[:7])
    write_jsonl(tmp_path / "b.jsonl", events[7:])
    assert_reads_as_shop(tmp_path)
