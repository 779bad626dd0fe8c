"""What is past a limit is refused, by a process that may take only so much memory."""

import gzip
import subprocess
import sys
import zipfile

import pytest

PROGRAM = """
import resource, sys
from pickrank.ingest.reader import Reader
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for path in sys.argv[1:]:
    try:
        list(Reader().shards(path))
    except ValueError as error:
        print(error)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""


def zipped(path, name, block, count):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open(name, "w") as file,
    ):
        for _ in range(count):
            file.write(block)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory in other units")
def test_bombs_are_refused_in_little_memory(tmp_path):
    zipped(tmp_path / "a.zip", "a.csv", bytes(2**20), 300)
    zipped(tmp_path / "a.xlsx", "xl/workbook.xml", bytes(2**20), 300)
    (tmp_path / "line.jsonl.gz").write_bytes(gzip.compress(b"{" * 2**20) * 4_000)
    (tmp_path / "lines.jsonl.gz").write_bytes(gzip.compress(b"\n" * 2**24) * 200)
    (tmp_path / "array.json.gz").write_bytes(gzip.compress(b"[1,23456789" * 2**20) * 400)
    (tmp_path / "deep.jsonl").write_text('{"query": ' + "[" * 100_000)
    causes = {
        "a.zip": "PICKRANK_MAX_EXPANSION",
        "a.xlsx": "PICKRANK_MAX_JSON_BYTES",
        "line.jsonl.gz": "PICKRANK_MAX_BODY_BYTES",
        "lines.jsonl.gz": "PICKRANK_MAX_EXPANSION",
        "array.json.gz": "PICKRANK_MAX_JSON_BYTES",
        "deep.jsonl": "recursion limit",
    }
    command = [sys.executable, "-c", PROGRAM, *(tmp_path / name for name in causes)]
    *messages, mebibytes = subprocess.check_output(command, text=True).splitlines()
    assert [cause in said for cause, said in zip(causes.values(), messages, strict=True)] == [
        True
    ] * 6
    assert int(mebibytes) < 600
