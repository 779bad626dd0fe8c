"""What users stored with each release still opens, and programs written against it still run.

`release/make.py` made each folder under `release/` with that release, in a place that is gone.
"""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pickrank
import shoppers
import synthetic
from pickrank import Ranker
from pickrank.data.keys import ListKeys
from pickrank.data.splits import TRAIN
from pickrank.evaluation.ranking_metrics import NDCG, ranking_metrics
from pickrank.signals.featurise import featurise
from pickrank.stored.bundle import load_bundle, save_bundle
from pickrank.stored.checkpoint import with_one_head
from pickrank.training.pipeline import starting_networks
from servers import api_client

RELEASES = Path(__file__).parent / "release"


@pytest.fixture(params=sorted(file.parent.name for file in RELEASES.glob("*/expected.json")))
def expected(request, tmp_path, monkeypatch):
    """Unpacks the release's project, works in it, and gives the results that the release gave."""
    with tarfile.open(RELEASES / request.param / "project.tar.xz") as archive:
        archive.extractall(tmp_path / "project", filter="data")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.delenv("PICKRANK_HOME")
    return json.loads((RELEASES / request.param / "expected.json").read_text())


# How far release 0.2's calibration may move a number of an older model. The others must stay.
MOVED = dict.fromkeys(["probability", "confidence"], 0.06)
MOVED |= dict.fromkeys(["nll", "coverage", "error_auroc", "answered", "precision"], 0.06)
MOVED |= {"ece": 0.07, "shortlist_size": 0.2}
# These now mean something else, or count the few lists that such a move takes past a threshold.
UNLIKE = {"request_id", "score_std", "rank_interval", "query_std", "reason", "note", "automation"}
UNLIKE |= {"answered_interval", "precision_interval"}


def assert_holds(actual, expected, path="result"):
    """`actual` has all that `expected` has, within rounding. Later releases may add fields."""
    if isinstance(expected, dict):
        for key in expected.keys() - UNLIKE:
            assert_holds(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_holds(*pair, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, 1e-3, MOVED.get(path.split(".")[-1], 1e-4)), path
    else:
        assert actual == expected, path


def assert_replies(model, examples):
    ranker = Ranker.load(model)
    for example in examples:
        assert_holds(ranker.rank(**example["request"]).model_dump(), example["reply"])


@pytest.mark.parametrize(
    "name", ["bundle", "continued", pytest.param("text", marks=pytest.mark.slow)]
)
def test_a_bundle_gives_the_same_replies(expected, name):
    assert_replies(name, expected[name])


def test_a_model_with_features_and_history_gives_the_same_results(expected):
    if "features" not in expected:
        pytest.skip("this release had no features")
    assert_replies("features", expected["features"])
    assert_holds(pickrank.evaluate("features", "with-features"), expected["prepared_features"])


@pytest.mark.slow
def test_a_tuned_model_gives_the_same_replies(expected):
    if "tuned" not in expected:
        pytest.skip("this release could not tune")
    assert load_bundle("tuned").manifest.tuned
    assert_replies("tuned", expected["tuned"])


def test_a_bundle_that_is_saved_again_loses_nothing(expected):
    Ranker.load("bundle").save("again")
    for example in expected["bundle"]:
        reply = Ranker.load("again").rank(**example["request"]).model_dump()
        assert_holds(reply, example["reply"] | {"model": {"name": "shop"}})


def test_a_continued_model_holds_out_nothing_that_the_release_trained_on(expected):
    parent, picks = load_bundle("bundle"), synthetic.read_lists("prepared")
    trained_on = parent.manifest.splitter(ListKeys.of([picks])) == TRAIN
    shapes = parent.manifest.shapes.model_dump(exclude={"embedding_dim", "heads"})
    untrained = {"epochs": 0, "adapter_epochs": 0, **shapes}
    save_bundle(synthetic.fit("other.jsonl", parent, catalogue="items.jsonl", **untrained), "child")
    grandchild = synthetic.plan("prepared", load_bundle("child"), split_seed=5, **untrained)
    (rows,) = grandchild.subsets["train"].rows
    assert set(trained_on.nonzero()[0]) < set(rows)
    (rows,) = grandchild.subsets["out_of_fold"].rows
    assert len(rows) > 50
    assert not trained_on[rows].any()


def test_the_one_head_of_a_checkpoint_starts_every_head(expected):
    packed = next(Path().glob(f"**/{expected['interrupted_run']}/checkpoint.pt")).read_bytes()
    recipe = load_bundle("bundle").manifest.recipe.model_dump() | {"epochs": 0}
    plan = synthetic.plan("prepared", **recipe)
    heads = with_one_head(starting_networks(plan), packed).heads
    batch = featurise(plan.samples["test"], plan.manifest.base, plan.manifest.signals)
    scores, lists = heads(batch).detach().numpy(), plan.samples["test"]
    assert (len(heads), heads.has_trained, np.ptp(scores, axis=1).max() < 1e-3) == (5, True, True)
    ours, base = (
        ranking_metrics(s, lists.labels, lists.list_of)[NDCG].mean()
        for s in (scores[:, 0], batch.base_logits.numpy())
    )
    assert ours > base + 0.02


def test_raw_and_prepared_data_give_the_same_metrics(expected):
    assert_holds(pickrank.evaluate("bundle", "other.jsonl"), expected["evaluation"])
    assert_holds(pickrank.evaluate("bundle", "prepared"), expected["prepared"])


def test_the_feedback_store_is_whole_and_takes_more(expected):
    from common import feedback_records

    def stored():
        return [
            {
                "request_id": record["query_id"],
                "shown": record["shown"],
                "chosen": record["chosen"],
            }
            for record in feedback_records("shop")
        ]

    assert stored() == expected["feedback"]
    with api_client("bundle", feedback=True) as client:
        reply = client.post("/v1/rank", json=expected["bundle"][0]["request"]).json()
        pick = {"request_id": reply["request_id"], "chosen": [reply["results"][1]["id"]]}
        assert client.post("/v1/feedback", json=pick).status_code == 200
    *old, new = stored()
    assert (old, new["chosen"]) == (expected["feedback"], pick["chosen"])


def test_the_store_keeps_histories_corrections_and_none_of_these(expected):
    if "shoppers" not in expected:
        pytest.skip("this release had no histories and no corrections")
    from pickrank.workflows.inputs import opened

    logged, returning = expected["shoppers"].values()
    lists = synthetic.read_lists(opened("feedback:boutique", attribution_seconds=1e12))
    for row, impression in enumerate(logged):
        one = lists[np.array([row])]
        assert (one.query_ids[0], one.ids.tolist()) == (
            impression["request_id"],
            impression["shown"],
        )
        assert one.ids[one.picked].tolist() == (impression["chosen"] or [])
        assert one.is_no_pick[0] == (impression["chosen"] == [])
    with api_client("features", feedback=True) as client:
        reply = client.post("/v1/rank", json=returning["request"]).json()
        stranger = client.post("/v1/rank", json=returning["request"] | {"group": "new"}).json()
    assert_holds(reply["results"], returning["reply"]["results"])
    assert shoppers.scores(reply) != shoppers.scores(stranger)


@pytest.mark.slow
def test_the_registry_has_its_versions_aliases_and_history(expected, cli):
    rows = json.loads(cli("models", "shop", "--json").out)["versions"]
    assert [(row["version"], row["aliases"]) for row in rows] == [("2", ["champion"]), ("1", [])]
    for row in rows:
        assert_holds(row["model"], expected["versions"][row["version"]]["model"])
    assert rows[0]["live"]["impressions"] == len(expected["feedback"])
    assert_replies("shop", expected["champion"])

    gate = json.loads(cli("promote", "shop", 1, "--alias=other", "--force", "--json").out)
    assert gate["lists"] == expected["versions"]["1"]["lists"]
    assert_holds(gate["metrics"]["candidate"], expected["versions"]["1"]["model"])
    assert json.loads(cli("rollback", "shop", "--json").out)["version"] == "1"


@pytest.mark.slow
def test_a_pyfunc_version_predicts_with_todays_code_and_with_its_own(expected, cli, monkeypatch):
    import mlflow

    assert cli("models").status == 0  # Any command tells the store where its folder now is.
    requests = [example["request"] for example in expected["champion"]]
    results = [example["reply"]["results"] for example in expected["champion"]]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/.pickrank/mlflow.db")
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's code to it.
    predicted = mlflow.pyfunc.load_model("models:/shop@champion").predict(pd.DataFrame(requests))
    assert_holds([reply["results"] for reply in predicted], results)

    script = (
        "import json, sys, mlflow, pandas;"
        "model = mlflow.pyfunc.load_model('models:/shop@champion');"
        "replies = model.predict(pandas.DataFrame(json.load(sys.stdin)));"
        "print(json.dumps([sys.modules['pickrank'].__file__, replies]))"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps(requests), text=True, env=os.environ
    )
    code, predicted = json.loads(said)
    assert code.endswith("code/pickrank/__init__.py")
    assert_holds([reply["results"] for reply in predicted], results)


@pytest.mark.slow
@pytest.mark.parametrize("which", ["interrupted_run", "interrupted_adapters"])
def test_an_interrupted_run_goes_on_from_its_checkpoint(expected, cli, which):
    if not (run := expected.get(which)):
        pytest.skip("this release left no such run")
    finished = cli("train", "prepared", "--name=shop", "--in-process", "--resume", run, "--json")
    assert (finished.status, "starts again" in finished.err) == (0, False), finished.err
    result = json.loads(finished.out)
    assert (result["run_id"], result["version"]) == (run, "3")
    assert_holds(result["test"]["base"], expected["versions"]["1"]["base"])
    assert result["test"]["gain"]["ndcg@10"] > 0.03
    undisturbed = expected["versions"]["1"]["model"]["ndcg@10"]
    assert result["test"]["model"]["ndcg@10"] == pytest.approx(undisturbed, abs=0.03)


@pytest.mark.slow
def test_a_program_written_against_the_release_runs(expected):
    from release.program import main

    main()
