import json
import random

import pytest

import shoppers
from pickrank.data import packing
from pickrank.data.histories import with_histories
from pickrank.data.item_lists import HISTORIES, HISTORY_LENGTH
from pickrank.data.lists import Lists
from pickrank.ingest.reader import Reader
from pickrank.system.storage import Location


def histories_of(records, folder):
    dataset = Reader({"catalogue": shoppers.CATALOGUE}).dataset(records, Location.of(folder))
    lists = Lists.joined(list(with_histories(dataset, Location.of(folder / "histories"))))
    return [
        each and [entry[0] for entry in json.loads(each)]
        for each in HISTORIES.to_json(lists.histories)
    ]


@pytest.mark.parametrize("shard_lists", [1000, 70])
def test_a_history_is_the_groups_strictly_earlier_picks_in_any_order_of_the_log(
    tmp_path, monkeypatch, shard_lists
):
    monkeypatch.setattr(packing, "SHARD_LISTS", shard_lists)
    records = shoppers.records(400)
    random.Random(0).shuffle(records)
    expected = [
        [
            id_
            for _, id_ in sorted(
                (other["timestamp"], other["chosen"][0])
                for other in records
                if other["group"] == record["group"] and other["timestamp"] < record["timestamp"]
            )
        ]
        for record in records
    ]
    assert histories_of(records, tmp_path) == expected


def test_a_given_history_stays_and_a_long_one_keeps_its_newest_picks(tmp_path):
    records = [record | {"group": "kim"} for record in shoppers.records(HISTORY_LENGTH + 12)]
    records[-2] |= {"history": ["p1", {"id": "p2"}]}
    records[-3] |= {"timestamp": None}
    *_, undated, given, longest = histories_of(records, tmp_path)
    assert (undated, given) == (None, ["p1", "p2"])
    assert (len(longest), longest[-1]) == (HISTORY_LENGTH, records[-4]["chosen"][0])
