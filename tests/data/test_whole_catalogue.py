import json

import pytest

import synthetic
from common import post_pick
from pickrank import InputError, Ranker
from pickrank.data import packing, whole_catalogue
from pickrank.data.keys import ListKeys
from pickrank.ingest.reader import Reader
from pickrank.system.storage import Location
from servers import api_client
from synthetic import read_lists

CATALOGUE = synthetic.catalogue()
EVERY_ITEM = [{"id": item["id"]} for item in CATALOGUE]
RECORDS = synthetic.records(300)
WITHOUT = [{"query": record["query"], "chosen": record["chosen"]} for record in RECORDS]
QUERY = RECORDS[0]["query"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model = synthetic.fit(WITHOUT, catalogue=CATALOGUE, epochs=2)
    return synthetic.saved(model, tmp_path_factory.mktemp("whole") / "bundle")


def test_a_record_without_candidates_has_every_item_and_keeps_its_place():
    mixed = [WITHOUT[0], RECORDS[1], WITHOUT[2]]
    spelt_out = [{"candidates": EVERY_ITEM} | record for record in mixed]
    short, long = (read_lists(data, catalogue=CATALOGUE) for data in (mixed, spelt_out))
    assert (short.ids.tolist(), short.labels.tolist()) == (long.ids.tolist(), long.labels.tolist())
    assert (
        short.items.matrix()[short.item_of].tolist() == long.items.matrix()[long.item_of].tolist()
    )


def test_reading_holds_only_the_picks_and_a_list_keeps_its_split_as_the_catalogue_grows():
    (short,) = Reader({"catalogue": CATALOGUE}).shards(WITHOUT)
    assert len(short.ids) == len(WITHOUT) * (1 + 1)
    grown = [*CATALOGUE, {"id": "new", "embedding": [1] * synthetic.DIM}]
    for catalogue in (CATALOGUE, grown):
        keys = ListKeys.of([read_lists(WITHOUT, catalogue=catalogue)])
        assert keys.identities.tolist() == ListKeys.of([short]).identities.tolist()


def test_a_sorted_file_is_mixed_over_the_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(whole_catalogue, "SHARD_CANDIDATES", 30)
    monkeypatch.setattr(packing, "SHARD_LISTS", 15)
    rows = [{"text": f"text {n}", "category": "abc"[n // 10]} for n in range(30)]
    shards = list(Reader().dataset(rows, Location.of(tmp_path)))
    assert [set(lists.ids[lists.picked]) for lists in shards] == [{"a", "b", "c"}] * 4


def test_python_http_and_a_file_rank_the_whole_catalogue(folder, cli, tmp_path):
    ranker = Ranker.load(folder)
    expected = ranker.rank(QUERY, EVERY_ITEM).model_dump()["results"]
    assert ranker.rank(QUERY).model_dump()["results"] == expected
    with api_client(str(folder), feedback=True) as client:
        reply = client.post("/v1/rank", json={"query": QUERY}).json()
        assert reply["results"] == expected
        assert post_pick(client, reply["request_id"], "i7").status_code == 200
        misnamed = client.post("/v1/rank", json={"query": QUERY, "documents": EVERY_ITEM[:2]})
        assert (misnamed.status_code, "'documents'" in misnamed.text) == (422, True)
    line = cli("rank", folder, synthetic.write_jsonl(tmp_path / "a.jsonl", [{"query": QUERY}])).out
    assert [r["id"] for r in json.loads(line)["results"]] == [r["id"] for r in expected]
    assert ranker.learn(QUERY, chosen="i7")["pairs"] == len(CATALOGUE) - 1


def test_no_catalogue_is_refused_and_a_large_one_is_retrieved_from(folder, ranker, monkeypatch):
    with pytest.raises(InputError, match="there is no catalogue"):
        ranker.rank(QUERY)
    with pytest.raises(InputError, match="the pick 'gone' is not in the catalogue"):
        read_lists([{"query": QUERY, "chosen": ["gone"]}], catalogue=CATALOGUE)
    monkeypatch.setenv("PICKRANK_MAX_CANDIDATES", "29")
    assert len(Ranker.load(folder).rank(QUERY, top_n=3).results) == 3
    assert read_lists(WITHOUT, catalogue=CATALOGUE).is_retrieved.all()
