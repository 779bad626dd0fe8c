import base64
import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import synthetic
from pickrank import InputError
from pickrank.data.prepared import load_prepared, save_prepared
from pickrank.system.storage import Location, UnreachableError
from servers import s3_server
from synthetic import read_lists

RECORDS = synthetic.records(12)
GOOD = {"query": "red mug", "candidates": ["blue hat", "red cup"], "chosen": ["1"]}


def same(lists, records=RECORDS):
    expected = read_lists(records)
    columns = [(list(each.ids), list(each.query_ids)) for each in (lists, expected)]
    return list(lists.hashes()) == list(expected.hashes()) and columns[0] == columns[1]


def test_every_format_gives_the_same_lists(tmp_path):
    text = synthetic.write_jsonl(tmp_path / "a.jsonl", RECORDS).read_text()
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "windows.jsonl").write_bytes(text.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    rows = [
        {"query_id": record["query_id"], "query": record["query"]["embedding"], "position": at}
        | {"candidate_id": shown["id"], "candidate": shown["embedding"]}
        | {"chosen": shown["id"] in record["chosen"] or None}
        for record in RECORDS
        for at, shown in reversed(list(enumerate(record["candidates"])))
    ]
    pd.DataFrame(rows).to_parquet(tmp_path / "table.parquet")
    save_prepared([read_lists(RECORDS)], Location.of(tmp_path / "prepared"))
    assert [path.name for path in tmp_path.iterdir() if not same(read_lists(path))] == []


def test_base64_and_any_scale_give_the_same_vector():
    packed = base64.b64encode(np.array([3, -4], "<f4").tobytes()).decode()
    candidates = [{"embedding": packed}, [3e300, -4e300], [3e-300, -4e-300]]
    lists = read_lists([{"query": [3, -4], "candidates": candidates}])
    np.testing.assert_allclose(lists.items.matrix()[lists.item_of], [[0.6, -0.8]] * 3, rtol=1e-6)


def test_ids_are_strings():
    candidates = [{"id": "007", "text": "a"}, {"id": 7, "text": "b"}, "c"]
    lists = read_lists([{"query": "q", "candidates": candidates, "chosen": ["7", 2]}])
    assert list(lists.ids) == ["007", "7", "2"]
    assert list(lists.labels) == [0, 1, 1]


def test_each_distinct_text_is_held_once():
    lists = read_lists([GOOD, GOOD | {"candidates": ["red cup", "red cup"]}])
    assert (len(lists.queries), len(lists.items)) == (1, 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"query": "a", ', "is not JSON"),
        ("[" * 5000, "is not JSON"),
        ("42", "is not an object"),
        ({"query": "a"}, "candidates: Field required"),
        (GOOD | {"candidates": []}, "candidates: List should have at least 1 item"),
        (GOOD | {"chosen": ["red cup"]}, "the pick 'red cup' is not among the candidates"),
        (GOOD | {"query": [1, float("nan")]}, "query.embedding: holds a NaN"),
        (GOOD | {"query": [0, 0]}, "query.embedding: is all zeros"),
        (GOOD | {"query": [1, 2], "candidates": ["a", [1, 2, 3]]}, "has 3 numbers, but the first"),
        (GOOD | {"candidates": [{"id": 1, "text": "a"}, "b"]}, "the id '1' is repeated"),
        (GOOD | {"candidates": ["a", {"text": "b", "label": 1}]}, "only some candidates"),
        (GOOD | {"candidates": ["a", {"text": "b", "base_score": float("inf")}]}, "finite"),
        (GOOD | {"candidates": ["a"] * 2001}, "2,001 .*limit of 2,000"),
    ],
)
def test_a_broken_record_is_named_in_one_line(tmp_path, line, cause):
    path = tmp_path / "picks.jsonl"
    path.write_text(f"{json.dumps(GOOD)}\n\n{line if isinstance(line, str) else json.dumps(line)}")
    with pytest.raises(InputError, match=cause) as error:
        read_lists(path)
    assert "picks.jsonl line 3" in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.jsonl", None, "no such file"),
        ("empty.jsonl", b"\n", "holds no records"),
        ("cut.jsonl.gz", gzip.compress(json.dumps(GOOD).encode())[:-12], "cannot be read"),
        ("cut.parquet", b"PAR1", "cannot be read"),
        ("latin.jsonl", '{"query": "é"}'.encode("latin-1"), "is not UTF-8"),
    ],
)
def test_a_broken_file_is_named(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_lists(tmp_path / name)


def test_newer_prepared_data_is_refused(tmp_path):
    save_prepared([read_lists(RECORDS)], Location.of(tmp_path / "data"))
    (tmp_path / "data/prepared.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match=r"format version 99.*upgrade"):
        read_lists(tmp_path / "data")


def test_prepared_data_that_a_machine_lacks_is_not_called_damaged(tmp_path):
    folder = Location.of(tmp_path / "prepared")
    save_prepared([synthetic.read_lists(synthetic.records(3))], folder)
    (load,) = load_prepared(folder).shards
    folder.remove_folder()
    with pytest.raises(InputError, match=r"is not on the machine .* every node has"):
        load()


@pytest.mark.slow
def test_prepared_data_on_a_store_that_is_down_may_be_tried_again(monkeypatch):
    with s3_server("outage") as settings:
        for setting in settings.items():
            monkeypatch.setenv(*setting)
        folder = Location("s3://outage/prepared")
        save_prepared([synthetic.read_lists(synthetic.records(3))], folder)
        (load,) = load_prepared(folder).shards
        assert len(load()) == 3
    with pytest.raises(UnreachableError, match="s3://outage/prepared: cannot be read"):
        load()
