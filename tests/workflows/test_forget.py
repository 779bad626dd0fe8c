"""After `forget`, no byte under the home holds the user's id or their texts."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import pickrank
import synthetic
from common import REQUEST, post_pick, post_rank
from pickrank.data.holding import hold_shards
from pickrank.data.prepared import load_whole
from pickrank.ingest.problems import Problems
from pickrank.registry import tracking
from pickrank.registry.names import ModelReference
from pickrank.registry.runs import Run
from pickrank.registry.versions import Registry
from pickrank.system.home_lock import training_in_home
from pickrank.system.storage import Location
from pickrank.workflows.register import keep_for_later
from servers import api_client, mlflow_server

USER, SECRET = "kim-4711", "my rash won't heal"
QUERY = {"text": f"{SECRET} <b>größer</b> " + "and so on " * 60, "embedding": [1] * synthetic.DIM}
OWN = {"group": USER, "query": QUERY}


def holding(folder, *words):
    """Returns the names of the files that hold any of the words. Parquet is unpacked first."""

    def content(file):
        unpacked = str(pq.read_table(file).to_pydict()) if file.suffix == ".parquet" else ""
        return file.read_bytes() + unpacked.encode()

    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.name for file in files if any(w.encode() in content(file) for w in words)}


def traces_in(folder):
    return holding(folder, USER, "my rash")


def serve_the_user(client):
    request_id, shown = post_rank(client, **OWN)
    assert post_pick(client, request_id, shown[0]).status_code == 200


def lists_with_the_user():
    own, *others = synthetic.records(200, seed=3)
    return synthetic.read_lists([own | OWN, *others])


def report():
    from jinja2 import Template

    cells = Template("<td>{{ text | truncate(400) }}<td>another's query</td>", autoescape=True)
    return cells.render(text=QUERY["text"])


def test_the_store_holds_nothing_of_a_user_whom_prune_removed_first(bundle_folder, home, cli):
    with api_client(bundle_folder, feedback=True) as client:
        serve_the_user(client)
        assert cli("prune", "--days=0").status == 0
        assert traces_in(home)
        assert cli("forget", USER).status == 0
        assert not traces_in(home)
        # The server writes again the candidates that went with the user.
        request_id, shown = post_rank(client)
        post_pick(client, request_id, shown[0])
    assert pickrank.evaluate(bundle_folder, "feedback:test")["lists"] == 1


def test_another_reader_makes_it_fail(bundle_folder, home, cli, monkeypatch):
    monkeypatch.setattr("pickrank.feedback.store._BUSY_SECONDS", 0.2)
    with api_client(bundle_folder, feedback=True) as client:
        serve_the_user(client)
    with closing(sqlite3.connect(home / "feedback.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM pickrank_picks").fetchall()
        refused = cli("forget", USER)
        assert refused.status == 1
        assert "write-ahead log" in refused.err
        reader.rollback()
        assert cli("forget", USER).status == 0
        assert not traces_in(home)


def test_no_store_is_an_error(home, cli):
    refused = cli("forget", USER)
    assert (refused.status, home.exists()) == (2, False)
    assert "no feedback store" in refused.err


def test_it_reaches_what_a_stopped_server_kept(bundle_folder, home, tmp_path, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PICKRANK_FEEDBACK_URL", f"sqlite:///{tmp_path}")
        with api_client(bundle_folder, feedback=True) as client:
            post_rank(client, **OWN)
            post_rank(client, group="lee")
        assert traces_in(home) == {"impressions.json"}
        assert "the feedback store failed" in cli("forget", USER).err
    assert json.loads(cli("forget", USER, "--json").out)["impressions"] == 1
    assert not traces_in(home)
    assert holding(home, '"lee"')


def test_it_reaches_runs_storage_and_logs_and_the_gate_goes_on(model, mlflow_client, home, cli):
    lists, runs = lists_with_the_user(), [Run("shop") for _ in range(3)]
    for run in runs[:2]:
        run.register(model, lists, report())
    mlflow_client.delete_run(runs[0].id)
    mlflow_client.set_tag(runs[2].id, "pickrank.error", f"cannot read {QUERY['text'][:50]!r}")
    keep_for_later(Location.of(home / "storage/runs/one/bundle"), model, lists, report(), runs[2])
    hold_shards([lists] * 2, Location.of(home / "storage/scratch/killed/read"), None)
    problems = Problems("skip")
    for record in (OWN, {"query": QUERY}, {"group": "lee"}):
        problems.broken(pickrank.InputError("broken"), record)
    assert len(traces_in(home)) == 8

    with training_in_home():
        assert "a training that is under way" in cli("forget", USER).err
    assert cli("forget", USER).status == 0
    assert not traces_in(home)
    assert {"report.html", "unfinished-run.json"} <= holding(home, "another's query")
    assert "lee" in problems.skipped_file.read_text()
    gate = json.loads(cli("promote", "shop", 2, "--json").out)
    assert (gate["promoted"], gate["lists"]) == (True, len(lists) - 1)


def test_a_job_s_lists_in_another_storage_make_it_fail(mlflow_client, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("PICKRANK_STORAGE", str(tmp_path / "shared"))
    hold_shards([lists_with_the_user()] * 2, Location.of(tmp_path / "shared/scratch/job"), None)
    assert "shared/scratch/job holds a job's lists" in cli("forget", USER).err
    assert cli("forget", "someone else").status == 0


def test_a_feature_that_names_the_user_leaves_the_bundles(register, mlflow_client, home, cli):
    users = [USER, "lee", "ann"]
    records = [
        record | {"group": user, "query": record["query"] | {"features": {"user": user}}}
        for record, user in zip(synthetic.records(300), users * 100, strict=True)
    ]
    version = register(synthetic.fit(records, epochs=1, adapter_epochs=0), records[:30])
    mlflow_client.set_registered_model_alias("shop", "champion", version)
    query = records[1]["query"]
    with api_client("shop") as client:
        before = client.post("/v1/rank", json=REQUEST | {"query": query}).json()["results"]
    assert "bundle.json" in traces_in(home)
    assert "10 stored test lists" in cli("forget", USER).out
    assert not traces_in(home)
    after = pickrank.Ranker.load("shop").rank(query, REQUEST["candidates"]).results
    assert [each.score for each in after] == pytest.approx([each["score"] for each in before])


def test_a_user_whom_only_training_saw_leaves_the_bundles(register, home, cli):
    records = synthetic.records(300)
    for number, record in enumerate(records):
        user = [USER, "lee", "ann", f"guest-{number}"][number % 4]
        name = "nobody" if user.startswith("guest") else user
        record["group"] = user
        record["query"]["features"] = {"user": name, "mail": f"{name}@example.org"}
        for candidate in record["candidates"]:
            candidate["features"] = {"viewer": name, "note": SECRET if number == 0 else "none"}
    others = [record for record in records if record["group"] != USER]
    register(synthetic.fit(records, epochs=1, adapter_epochs=0, split="list"), others)
    assert "bundle.json" in traces_in(home)
    assert cli("forget", USER).status == 0
    assert not traces_in(home)
    assert "bundle.json" in holding(home, "lee@example.org")


def test_a_longer_id_is_another_users(mlflow_client, cli):
    problems = Problems("skip")
    for group in (USER, f"{USER}0"):
        problems.broken(pickrank.InputError("broken"), {"group": group})
    assert cli("forget", USER).status == 0
    assert json.loads(problems.skipped_file.read_text())["record"] == {"group": f"{USER}0"}


@pytest.mark.slow
@pytest.mark.parametrize("release", ["efa8fb8", "69f9e3a"])
def test_it_reaches_what_a_release_stored(release, home, tmp_path, cli):
    with tarfile.open(
        Path(__file__).parents[1] / "release" / release / "project.tar.xz"
    ) as archive:
        archive.extractall(tmp_path / "project", filter="data")
    shutil.move(tmp_path / "project/.pickrank", home)
    folders = [Location.of(folder) for folder in home.glob("artifacts/*/*/artifacts/test-lists")]
    before = [load_whole(folder).groups.tolist() for folder in folders]
    user = max(filter(None, (group for groups in before for group in groups)), default=USER)
    assert cli("forget", user).status == 0
    after = [load_whole(folder).groups.tolist() for folder in folders]
    assert after == [[group for group in groups if group != user] for groups in before]
    assert not holding(home, f'"{user}"', f"'{user}'")
    assert json.loads(cli("promote", "shop", 1, "--alias=other", "--force", "--json").out)["lists"]


@pytest.mark.drill
def test_it_reaches_an_mlflow_server_or_says_that_it_cannot(model, tmp_path, cli, monkeypatch):
    (folder := tmp_path / "server").mkdir()
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with mlflow_server(folder) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.port}")
        lists, deleted = lists_with_the_user(), Run("shop")
        deleted.register(model, lists.where(lists.groups == USER), report())
        tracking.connect().delete_run(deleted.id)
        Run("shop").register(model, lists, report())
        assert traces_in(folder)
        assert cli("forget", USER).status == 0
        assert not traces_in(folder)
        version = Registry().resolve(ModelReference.parse("shop/2"))
        assert len(Registry().test_lists(version)) == len(lists) - 1
        server.kill()
        assert "may be left in MLflow's runs" in cli("forget", USER).err
