"""Reading needs no right to write: a home may be mounted read-only, or belong to someone else."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import synthetic
from pickrank.encoders.cache import DiskCache
from pickrank.feedback.store import FeedbackStore
from servers import api_client

pytestmark = pytest.mark.slow

# Root writes whatever the permissions say, unless it gives up that right.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
READER = """
import json, os, sys
import pickrank
from pickrank.encoders.cache import DiskCache
from pickrank.feedback.store import FeedbackStore
from pickrank.settings import home
from pickrank.workflows.list_versions import list_versions

assert not os.access(home(), os.W_OK)
caches = DiskCache.at_home(), DiskCache(home() / "missing.sqlite")
for cache in caches:
    cache.put({b"new": b"2"})
print(json.dumps({
    "cached": [sorted(map(bytes.decode, cache.get([b"old", b"new"]).values())) for cache in caches],
    "impressions": list_versions("shop")["versions"][0]["live"]["impressions"],
    "version": pickrank.Ranker.load("shop/1").version,
    "feedback": pickrank.evaluate("shop/1", "feedback:shop")["lists"],
    "file": pickrank.evaluate("shop/1", sys.argv[1], skip_bad=True)["lists"],
    "live": sum(shown for shown, _ in FeedbackStore(sys.argv[2]).pick_counts().values()),
}))
"""


def serve_and_pick(client, records):
    for record in records:
        request = {"query": record["query"], "candidates": record["candidates"]}
        request_id = client.post("/v1/rank", json=request).json()["request_id"]
        client.post("/v1/feedback", json={"request_id": request_id, "chosen": record["chosen"]})


@pytest.mark.skipif(bool(AS_A_USER) and not shutil.which("setpriv"), reason="root needs setpriv")
def test_a_read_only_home_can_be_read_even_after_a_move(
    register, model, home, tmp_path, monkeypatch
):
    register(model)
    DiskCache.at_home().put({b"old": b"1"})
    data = synthetic.write_jsonl(tmp_path / "picks.jsonl", [*synthetic.records(7), {"query": 1}])
    with api_client("shop/1", feedback=True) as client:
        serve_and_pick(client, synthetic.records(3))
        # As a server that has stopped leaves it: in WAL mode, with no log beside it.
        with FeedbackStore().transaction() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        ignore = shutil.ignore_patterns("*-wal", "*-shm")
        moved = shutil.copytree(home, tmp_path / "moved", ignore=ignore)
        # The first store's server still runs, and these are only in its log.
        serve_and_pick(client, synthetic.records(2))
        shutil.rmtree(home / "artifacts")

        monkeypatch.setenv("PICKRANK_HOME", str(moved))
        subprocess.run(["chmod", "-R", "a-w", moved, home], check=True)
        command = [*AS_A_USER, sys.executable, "-c", READER, data, f"sqlite:///{home}/feedback.db"]
        reader = subprocess.run(command, capture_output=True, text=True)
        subprocess.run(["chmod", "-R", "u+w", moved, home], check=True)
    assert reader.returncode == 0, reader.stderr
    assert json.loads(reader.stdout) == {
        "cached": [["1", "2"], ["2"]],
        "impressions": 3,
        "version": "1",
        "feedback": 3,
        "file": 7,
        "live": 3 + 2,
    }
