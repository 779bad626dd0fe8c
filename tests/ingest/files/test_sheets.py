"""The containers and places that records are read from."""

import gzip
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import synthetic
from common import GOOD_RECORD, SHOP_RECORDS, SHOP_TABLE, assert_reads_as_shop, described
from pickrank import InputError
from pickrank.data import packing
from pickrank.data.prepared import save_prepared
from pickrank.ingest import draft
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


def test_a_workbook_and_a_zip_of_one_file(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame().to_excel(book, sheet_name="empty")
        pd.DataFrame([["Picks, March"]]).to_excel(
            book, sheet_name="picks", index=False, header=False
        )
        dated = SHOP_TABLE.assign(
            timestamp=pd.to_datetime(SHOP_TABLE.timestamp).dt.tz_localize(None)
        )
        dated.to_excel(book, sheet_name="picks", index=False, startrow=2)
    SHOP_TABLE.to_parquet(tmp_path / "a.parquet")
    SHOP_TABLE.to_csv(tmp_path / "a.csv", index=False)
    assert_reads_as_shop(tmp_path / "a.xlsx")
    for name in ("a.xlsx", "a.parquet", "a.csv"):
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(tmp_path / name, f"export/{name}")
            archive.writestr(f"__MACOSX/._{name}", "")
        assert_reads_as_shop(tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.csv", "")
    with pytest.raises(InputError, match="must hold just one file"):
        read_lists(tmp_path / "a.zip")


def test_a_partitioned_folder_keeps_its_columns_and_a_delta_table_is_refused(tmp_path):
    SHOP_TABLE.assign(group=["a/b"] * 2 + ["007"] * 3).to_parquet(
        tmp_path, partition_cols=["group"]
    )
    for data in (tmp_path, f"{tmp_path}/*/*.parquet"):
        assert read_lists(data).groups.tolist() == ["007", "a/b"]
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log/00000.json").write_text("{}")
    for data in (tmp_path, f"{tmp_path}/*/*.parquet"):
        with pytest.raises(InputError, match="holds a Delta table"):
            read_lists(data)


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_another_encoding_is_named_by_its_flag(tmp_path, encoding):
    SHOP_TABLE.to_csv(tmp_path / "a.csv", index=False, encoding=encoding)
    with pytest.raises(InputError, match=r"is not UTF-8 text.*--encoding"):
        read_lists(tmp_path / "a.csv")
    assert_reads_as_shop(tmp_path / "a.csv", encoding=encoding)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "__label__fees why, oh why, this fee\n", "fastText"),
        ("nlu.yml", 'version: "3.1"\nnlu:\n- intent: greet\n', "Rasa"),
        ("behaviors.tsv", "1\tU13\t11/11/2019 9:05:58 AM\tN5 N4\tN7-1 N3-0\n", "MIND"),
        ("a.csv", "query_id,query,candidate,chosen,price\n", "no rows"),
    ],
)
def test_a_layout_that_is_not_read_is_named(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_lists(tmp_path / name, features=["price"])


def test_data_that_spills_to_disk_gives_the_same_lists(tmp_path, monkeypatch):
    rows = pd.concat([SHOP_TABLE.assign(query_id=SHOP_TABLE.query_id + str(n)) for n in range(40)])
    for number, part in enumerate(np.array_split(np.random.default_rng(0).permutation(200), 9)):
        rows.iloc[part].to_csv(tmp_path / f"{number}.csv", index=False)
    in_memory = read_lists(tmp_path)
    monkeypatch.setattr(draft, "_BYTES_IN_MEMORY", 2_000)
    monkeypatch.setattr(packing, "SHARD_LISTS", 7)
    assert described(read_lists(tmp_path)) == described(in_memory)
    assert sorted(in_memory.hashes()) == sorted(read_lists(rows).hashes())
