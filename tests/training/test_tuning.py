"""Fine-tuning a tiny BERT, and the way of its weights through a version's life."""

import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest

import pickrank
import synthetic
from common import assert_same_results
from made_up_bert import keyword_log
from pickrank import InputError, Ranker
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.general import general_model
from pickrank.encoders.lean import LeanModel
from pickrank.encoders.pretrained import Encode, ScorePairs
from pickrank.evaluation.compatibility import compatibility
from pickrank.stored.bundle import load_bundle
from pickrank.training.pipeline import train_model
from pickrank.training.stages import InProcessRunner
from pickrank.training.tuning import TuningJob, better_plan, check_tunable, tune
from servers import api_client, eventually

pytestmark = pytest.mark.slow

LOG, NEW = keyword_log(1200), keyword_log(300, seed=1)
REQUEST = {"query": NEW[0]["query"], "candidates": NEW[0]["candidates"]}
QUICK = {"epochs": 1, "adapter_epochs": 1, "tune_epochs": 4, "tune_learning_rate": 0.003}


def both_plans(records, **keys):
    """Returns the frozen plan, and the one that tuning leaves."""
    plan_with = partial(synthetic.plan, records, embedder=Embedder(), **QUICK | keys)
    frozen = plan_with()
    weights = tune(frozen, InProcessRunner())
    return frozen, better_plan(frozen, weights, lambda tuned: plan_with(tuned=tuned))


@pytest.fixture(scope="module")
def models(tiny_models):
    """A frozen model and a tuned one."""
    return [
        train_model(plan, InProcessRunner())
        for plan in both_plans(LOG, encoder=tiny_models["encoder"])
    ]


def test_tuning_ranks_new_lists_better_and_stays_calibrated(models):
    frozen, tuned = (pickrank.evaluate(Ranker(each), NEW)["model"] for each in models)
    assert tuned["top1"] > frozen["top1"] + 0.05
    assert tuned["ece"] < 0.1
    assert tuned["coverage"] > 0.86


def test_items_keep_their_vectors_and_a_cache_keeps_the_two_encoders_apart(models):
    embedder, (frozen, tuned) = Embedder(), (each.manifest.encoder for each in models)
    vectors = {
        role: {embedder.compute(Encode(pin, role), ["w1 w30"])[0] for pin in (frozen, tuned)}
        for role in ("query", "candidate")
    }
    assert (len(vectors["query"]), len(vectors["candidate"])) == (2, 1)


def test_the_lean_runner_and_the_library_agree_on_tuned_weights(models):
    task, texts = Encode(models[1].manifest.encoder, "query"), ["w1 w30", "w40 w2 w41"]
    lean, general = LeanModel.of(task.pin), general_model(task.pin, "cpu")
    np.testing.assert_allclose(task.apply(lean, texts), task.apply(general, texts), atol=1e-5)


def test_a_cross_encoder_is_tuned_where_it_is_the_base(tiny_models, tmp_path):
    # Some items are always preferred, which even a tiny cross-encoder learns within seconds.
    liked = [
        each | {"chosen": [min(c["id"] for c in each["candidates"])]} for each in keyword_log(400)
    ]
    frozen, tuned = both_plans(liked, signals="basic", tune_epochs=1, **tiny_models)
    assert tuned.manifest.encoder == frozen.manifest.encoder
    stored = load_bundle(
        synthetic.saved(train_model(tuned, InProcessRunner()), tmp_path / "bundle")
    )
    assert pickrank.evaluate(Ranker(stored), liked)["base"]["top1"] > 0.8
    task, pairs = ScorePairs(stored.manifest.base.cross_encoder), [("w1 w30", "w13")]
    lean, general = LeanModel.of(task.pin), general_model(task.pin, "cpu")
    np.testing.assert_allclose(task.apply(lean, pairs), task.apply(general, pairs), atol=1e-4)


def test_tuning_that_gains_nothing_keeps_the_frozen_model(tiny_models, caplog):
    frozen, kept = both_plans(LOG[:300], encoder=tiny_models["encoder"], tune_learning_rate=1e-30)
    assert kept is frozen
    assert "the frozen model is kept" in caplog.text


def test_a_tuning_resumed_after_or_within_an_epoch_ends_with_the_same_weights(
    tiny_models, monkeypatch
):
    monkeypatch.setattr("pickrank.training.trainer._SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr("pickrank.training.trainer._STEPS_BETWEEN_LOOKS", 2)
    monkeypatch.setattr("pickrank.data.packing.SHARD_LISTS", 150)
    plan = synthetic.plan(LOG[:400], encoder=tiny_models["encoder"], **QUICK)
    job = TuningJob(plan.manifest, plan.subsets)
    reported = []

    def losses(epochs):
        return [epoch.metrics.get("loss", 0) for epoch in epochs if epoch.is_finished]

    unbroken = InProcessRunner()(job, lambda epoch, pack: reported.append((epoch, pack())))
    assert unbroken
    after = [saved for epoch, saved in reported if epoch.is_finished]
    within = [saved for epoch, saved in reported if epoch.number == 2 and not epoch.is_finished]
    assert len(within) > 2
    for checkpoint in (after[1], after[-1], within[0], within[-1]):
        again = []
        assert InProcessRunner()(job, lambda e, _, to=again: to.append(e), checkpoint) == unbroken
        assert losses(again) == pytest.approx(losses(epoch for epoch, _ in reported))


def test_data_that_cannot_tune_is_refused(tiny_models, monkeypatch):
    with pytest.raises(InputError, match="--tune needs texts"):
        check_tunable(synthetic.plan(synthetic.records(50)))
    with monkeypatch.context() as patch:
        patch.setattr("pickrank.encoders.pins.EncoderPin.reads_images", lambda _: True)
        with pytest.raises(InputError, match="or reads images"):
            check_tunable(synthetic.plan(LOG[:50], encoder=tiny_models["encoder"]))
    mixed = [*LOG[:50], LOG[50] | {"query": [1.0] * 32}]
    with pytest.raises(InputError, match=r"51.*needs a text as the query"):
        check_tunable(synthetic.plan(mixed, encoder=tiny_models["encoder"]))


def test_a_tuned_model_reads_a_querys_text_and_the_gate_knows_it(models):
    frozen, tuned = models
    ranker, vector = Ranker(tuned), [1.0] * 32
    with_both = REQUEST | {"query": {"text": REQUEST["query"], "embedding": vector}}
    assert_same_results(ranker.rank(**with_both).results, ranker.rank(**REQUEST).results)
    for call in (lambda: ranker.rank(vector, ["w13"]), lambda: ranker.uncertainty([vector])):
        with pytest.raises(InputError, match="is tuned for queries; send its `text`"):
            call()

    def changes(**fields):
        its_lists = frozen.embed(synthetic.read_lists([NEW[0] | fields]))
        found = compatibility(tuned, frozen, its_lists)
        return len(found.breaks), len(found.warnings), found.other_space

    assert changes(query=vector) == (1, 0, None)
    assert compatibility(tuned, frozen, None).breaks
    assert changes(candidates=[vector, "w13"], chosen=[0]) == (0, 1, None)


def test_damaged_tuned_weights_are_refused(models, tmp_path):
    folder = synthetic.saved(models[1], tmp_path / "bundle")
    shutil.copy(folder / "weights.safetensors", folder / "tuned.safetensors")
    with pytest.raises(InputError, match=r"tuned\.safetensors: is missing or damaged"):
        Ranker.load(folder)


def test_the_weights_follow_a_version_through_its_life(
    tiny_models, mlflow_client, cli, tmp_path, home
):
    import mlflow

    keys = synthetic.SMALL | QUICK | {"encoder": tiny_models["encoder"]}
    train = partial(pickrank.train, name="shop", recipe=keys, in_process=True)
    train(LOG, promote=True)
    data = synthetic.write_jsonl(tmp_path / "log.jsonl", LOG)
    flags = [f"--set={k}={v}" for k, v in keys.items()]
    tuned = cli("train", data, "--name=shop", "--tune", "--in-process", "--json", *flags)
    assert tuned.err.index("Tuning will take about") < tuned.err.index("The tuned model is kept")
    run_id = json.loads(tuned.out)["run_id"]
    assert len(mlflow_client.get_metric_history(run_id, "encoder/eval_loss")) > 1

    picks = []  # They are sent last, since live counts would move the scores.

    def served(client, version):
        eventually(lambda: client.get("/readyz").json()["model"]["version"] == version)
        for record in NEW[:40]:
            request = {name: record[name] for name in REQUEST}
            reply = client.post("/v1/rank", json=request).json()
            picks.append({"request_id": reply["request_id"], "chosen": record["chosen"]})
        assert_same_results(
            reply["results"], Ranker.load(f"shop/{version}").rank(**request).results
        )

    with api_client("shop", feedback=True) as client:
        assert cli("promote", "shop", 2, "--force").status == 0
        served(client, "2")
        assert cli("rollback", "shop").status == 0
        served(client, "1")
        assert cli("promote", "shop", 2, "--force").status == 0
        served(client, "2")
        assert {client.post("/v1/feedback", json=pick).status_code for pick in picks} == {200}

    parent = Ranker.load("shop/2")
    pyfunc = mlflow.pyfunc.load_model(mlflow_client.get_model_version("shop", "2").source)
    (reply,) = pyfunc.predict(pd.DataFrame([REQUEST]))
    assert_same_results(reply["results"], parent.rank(**REQUEST).results)

    # Feedback from both encoders trains a frozen model, a continued one, and one tuned further.
    both = [data, "feedback:shop"]
    train("feedback:shop", recipe=keys | {"encoder": None})
    train(both, from_model="shop/2")
    train(both, from_model="shop/2", tune=True)
    weights = [Ranker.load(f"shop/{version}")._model.manifest.tuned for version in (2, 3, 4, 5)]
    assert weights[1:3] == [None, weights[0]]
    assert weights[3].tensors().keys() == weights[0].tensors().keys()
    assert pickrank.evaluate("shop/5", NEW)["model"]["top1"] > 0.85
