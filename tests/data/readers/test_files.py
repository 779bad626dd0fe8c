"""The containers and places that records are read from."""

import gzip
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import synthetic
from common import GOOD_RECORD, SHOP_RECORDS, SHOP_TABLE, assert_reads_as_shop
from pickrank import InputError
from pickrank.data.prepared import save_prepared
from pickrank.system.storage import Location
from servers import s3_server
from synthetic import read_lists, write_jsonl

RECORDS = synthetic.records(12)
# These bytes are part of a test's name, which must be the same in every xdist worker.
GZIPPED = gzip.compress(json.dumps(GOOD_RECORD).encode(), mtime=0)


def test_every_container_gives_the_same_lists(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(SHOP_RECORDS, indent=1))
    SHOP_TABLE.to_csv(tmp_path / "a.csv", index=False)
    SHOP_TABLE.to_csv(tmp_path / "A.TSV.GZ", sep="\t", compression="gzip")
    SHOP_TABLE.to_parquet(tmp_path / "a.parquet")
    with pa.output_stream(tmp_path / "a.jsonl.zst") as file:
        file.write(SHOP_TABLE.to_json(orient="records", lines=True).encode())
    for data in [
        *tmp_path.iterdir(),
        SHOP_TABLE,
        SHOP_TABLE.iloc[[1, 4, 0, 2, 3]],
        pd.DataFrame(SHOP_RECORDS),
    ]:
        assert_reads_as_shop(data)


def test_a_folder_and_a_glob(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", SHOP_RECORDS[:1])
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(json.dumps(SHOP_RECORDS[1]).encode()))
    (tmp_path / "_SUCCESS").touch()
    assert_reads_as_shop(tmp_path)
    assert_reads_as_shop(f"{tmp_path}/*.jsonl*")


@pytest.mark.slow
def test_s3_is_read_and_written(monkeypatch):
    with s3_server("logs") as settings:
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        Location("s3://logs/day/a.csv").write_bytes(SHOP_TABLE.to_csv(index=False).encode())
        save_prepared([read_lists("s3://logs/day")], Location("s3://logs/ready"))
        for uri in ("s3://logs/day/a.csv", "s3://logs/day/*.csv", "s3://logs/ready/"):
            assert_reads_as_shop(uri)
        with pytest.raises(InputError, match="no such file"):
            read_lists("s3://logs/night")


def same(lists, records=RECORDS):
    expected = read_lists(records)
    return (
        list(lists.hashes()) == list(expected.hashes())
        and list(lists.ids) == list(expected.ids)
        and list(lists.query_ids) == list(expected.query_ids)
    )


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


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.jsonl", None, "no such file"),
        ("empty.jsonl", b"\n", "holds no records"),
        ("cut.jsonl.gz", GZIPPED[:-12], "cannot be read"),
        ("cut.parquet", b"PAR1", "cannot be read"),
        ("latin.jsonl", '{"query": "é"}'.encode("latin-1"), "is not UTF-8"),
    ],
)
def test_a_broken_file_is_named(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_lists(tmp_path / name)
