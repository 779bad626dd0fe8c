import json

import pandas as pd
import pytest

import synthetic
from common import GOOD_RECORD, Stored
from pickrank import InputError
from pickrank.ingest.reader import Reader
from pickrank.system.storage import Location
from synthetic import read_lists, write_jsonl


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"query": "a", ', "is not JSON"),
        ("[" * 5000, "is not JSON"),
        ("42", "is not an object"),
        ({"query": "a"}, "has no `candidates`"),
        (GOOD_RECORD | {"candidates": []}, "candidates: List should have at least 1 item"),
        (GOOD_RECORD | {"chosen": ["red cup"]}, "the pick 'red cup' is not among the candidates"),
        (GOOD_RECORD | {"query": [1, float("nan")]}, "query.embedding: holds a NaN"),
        (GOOD_RECORD | {"query": [0, 0]}, "query.embedding: is all zeros"),
        (
            GOOD_RECORD | {"query": [1, 2], "candidates": ["a", [1, 2, 3]]},
            "has 3 numbers, but the first",
        ),
        (GOOD_RECORD | {"candidates": [{"id": 1, "text": "a"}, "b"]}, "the id '1' is repeated"),
        (GOOD_RECORD | {"candidates": ["a", {"text": "b", "label": 1}]}, "only some candidates"),
        (GOOD_RECORD | {"candidates": ["a", {"text": "b", "base_score": float("inf")}]}, "finite"),
        (GOOD_RECORD | {"candidates": ["a"] * 2001}, "2,001 .*limit of 2,000"),
    ],
)
def test_a_broken_record_is_named_in_one_line(tmp_path, line, cause):
    path = tmp_path / "picks.jsonl"
    path.write_text(
        f"{json.dumps(GOOD_RECORD)}\n\n{line if isinstance(line, str) else json.dumps(line)}"
    )
    with pytest.raises(InputError, match=cause) as error:
        read_lists(path)
    assert "picks.jsonl line 3" in str(error.value)
    assert "\n" not in str(error.value)


RECORDS = synthetic.records(30)


def test_files_prepared_data_and_records_are_one_data_set(cli, bundle_folder, tmp_path):
    items = write_jsonl(tmp_path / "items.jsonl", synthetic.catalogue())
    first = write_jsonl(tmp_path / "a.jsonl", synthetic.by_id(RECORDS[:10]))
    second = write_jsonl(tmp_path / "b.jsonl", synthetic.by_id(RECORDS[10:20]))
    cli("prepare", first, "--catalogue", items, "--out", tmp_path / "prepared", "--in-process")
    # The ids of the second file are in the prepared catalogue.
    sources = [tmp_path / "prepared", second, pd.DataFrame(RECORDS[20:25]), RECORDS[25:]]
    dataset = Reader().dataset(sources, Location.of(tmp_path / "spill"))
    (lists,) = dataset  # One shard, so that training mixes them.
    assert lists.hashes().tolist() == read_lists(RECORDS).hashes().tolist()

    for command in (["check"], ["evaluate", bundle_folder]):
        assert json.loads(cli(*command, *sources[:2], "--json").out)["lists"] == 20
    assert len(cli("rank", bundle_folder, *sources[:2]).out.splitlines()) == 20


def test_a_models_newer_items_outlast_those_of_its_prepared_data(cli, tmp_path):
    items = write_jsonl(tmp_path / "items.jsonl", synthetic.catalogue())
    first = write_jsonl(tmp_path / "a.jsonl", synthetic.by_id(RECORDS))
    cli("prepare", first, "--catalogue", items, "--out", tmp_path / "prepared", "--in-process")
    newer = Reader({"catalogue": [{"id": id_, "embedding": [1] * 12} for id_ in ("i0", "new")]})
    sources = [tmp_path / "prepared", RECORDS]
    dataset = Reader(catalogue=newer.catalogue).dataset(sources, Location.of(tmp_path / "s"))
    found = dataset.catalogue
    assert len(found) == len(synthetic.ITEMS) + 1
    assert found.contents.embeddings[found.row_of["i0"]] == newer.catalogue.contents.embeddings[0]


def test_flags_describe_the_files_and_not_the_feedback(tmp_path):
    (tmp_path / "a.csv").write_text("query_id,search,candidate,chosen\n1,mug,cup,1\n1,mug,hat,0\n")
    served = Stored(read_lists([{"query": "pen", "candidates": ["ink"]}]))
    lists = read_lists([tmp_path / "a.csv", served], format="table", columns={"query": "search"})
    assert lists.queries.texts.tolist() == ["mug", "pen"]


def test_two_tables_may_use_the_same_query_ids(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(
            f"query_id,query,candidate,chosen\n1,{name},x,1\n1,{name},y,0\n"
        )
    assert read_lists([tmp_path / "a", tmp_path / "b"]).lengths.tolist() == [2, 2]


def test_one_table_of_clicks_serves_several_files(tmp_path, caplog):
    shown = [[{"query_id": id_, "query": "q", "candidates": ["x", "y"]}] for id_ in "ab"]
    clicks = [{"query_id": "a", "candidate_id": 0}, {"query_id": "b", "candidate_id": 1}]
    assert read_lists(shown, clicks=clicks).labels.tolist() == [1, 0, 0, 1]
    assert not caplog.text


def test_data_that_is_repeated_or_empty_is_named(tmp_path):
    full = write_jsonl(tmp_path / "a.jsonl", RECORDS)
    empty = write_jsonl(tmp_path / "b.jsonl", [])
    with pytest.raises(InputError, match=r"a\.jsonl: is given 2 times"):
        read_lists([full, str(full)])
    with pytest.raises(InputError, match=r"b\.jsonl: holds no records"):
        read_lists([full, empty])
