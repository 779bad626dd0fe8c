"""Models that go on from a parent, on tastes that drift."""

from dataclasses import replace

import pytest

import logs
import synthetic
from pickrank import Ranker
from pickrank.evaluation.ranking_quality import ndcg_of
from pickrank.evaluation.summary import Evaluation
from pickrank.training.calibrate import calibrate

QUICK = {"adapter_epochs": 0, "batch_size": 64}


def ndcg(model, day):
    test = synthetic.read_lists(logs.drifting_day(day, 1500, seed=1))
    return ndcg_of(model, test).mean()


def inflated(model, factor):
    """As if `factor` days of the same tastes had been added up."""
    networks = model.with_head(model.networks.head.scaled(factor)).networks
    calibration = model.manifest.calibration
    hotter = {
        key: factor * getattr(calibration, key) for key in ("temperature", "softmax_temperature")
    }
    manifest = model.manifest.model_copy(
        update={"calibration": calibration.model_copy(update=hotter)}
    )
    return replace(model, networks=networks, manifest=manifest)


@pytest.fixture(scope="module")
def first_day():
    return synthetic.fit(logs.drifting_day(0, 1200), **QUICK)


@pytest.fixture(scope="module")
def fresh_on_day_five():
    return ndcg(synthetic.fit(logs.drifting_day(5, 1200), **QUICK), 5)


@pytest.mark.slow
def test_days_of_continued_training_keep_up_with_a_fresh_model(first_day, fresh_on_day_five):
    model = first_day
    for day in (1, 3, 5):
        model = synthetic.fit(logs.drifting_day(day, 1200), model, **QUICK)
    assert ndcg(first_day, 5) < fresh_on_day_five - 0.05
    assert ndcg(model, 5) > fresh_on_day_five - 0.01


def test_an_inflated_parent_recovers_in_one_run(first_day, fresh_on_day_five):
    child = synthetic.fit(logs.drifting_day(5, 1200), inflated(first_day, 8), **QUICK)
    assert ndcg(child, 5) > fresh_on_day_five - 0.01


def test_a_run_that_gains_nothing_keeps_its_parents_scores(first_day):
    child = synthetic.fit(logs.drifting_day(5, 200), first_day, epochs=0, **QUICK)
    synthetic.assert_same_networks(child.networks.head, first_day.networks.head)


def hard_cases(model, count):
    """Corrections are no sample of the traffic. The model got two in three of these wrong."""
    records = synthetic.records(4 * count, seed=4)
    top1 = Evaluation.of(model, [synthetic.embedded(records)]).quality.model["top1"]
    wrong, right = ([r for r, t in zip(records, top1, strict=True) if t == each] for each in (0, 1))
    return wrong[: 2 * count // 3] + right[: count // 3]


def test_an_unchanged_head_keeps_a_calibration_that_rests_on_more_lists(model):
    child = synthetic.fit(hard_cases(model, 200), model, epochs=0)
    assert child.manifest.calibration == model.manifest.calibration
    for record in synthetic.records(5, seed=1):
        replies = [
            Ranker(each).rank(record["query"], record["candidates"]) for each in (child, model)
        ]
        # The confidence also reads the distance from training queries, which are now more.
        confidences = [reply.uncertainty.confidence for reply in replies]
        assert confidences[0] == pytest.approx(confidences[1], abs=0.03)
        assert replies[0].uncertainty.shortlist == replies[1].uncertainty.shortlist
    assert len(child.novelty["query"].held_out) == len(model.novelty["query"].held_out)


def test_a_changed_head_borrows_what_its_few_lists_cannot_show(model, caplog):
    """The child's scores are three times its parent's, so the temperature must be too."""
    few = synthetic.embedded(hard_cases(model, 60))
    child = replace(model, networks=model.with_head(model.networks.head.scaled(3)).networks)
    alone, helped = (calibrate(child, few, few, parent=each) for each in (None, model))
    right = 3 * model.manifest.calibration.softmax_temperature
    assert alone.manifest.calibration.softmax_temperature > 1.8 * right
    assert helped.manifest.calibration.softmax_temperature == pytest.approx(right, rel=0.3)
    assert len(helped.shortlister.conformity) == len(model.shortlister.conformity)
    assert "If they are typical traffic" in caplog.text


def test_learning_online_forgets_a_preference_that_picks_no_longer_show(bundle_folder):
    """With the head as its own reference, even picks would leave its old preference in place."""
    ranker, query = Ranker.load(bundle_folder), synthetic.records(1)[0]["query"]
    results = ranker.rank(query, synthetic.catalogue()).results
    pair = [synthetic.catalogue()[result.index] for result in (results[0], results[-1])]

    def gap():
        scores = {result.id: result.score for result in ranker.rank(query, pair, samples=0).results}
        return scores[pair[0]["id"]] - scores[pair[1]["id"]]

    before = gap()
    for step in range(120):
        ranker.learn(query, pair, pair[step % 2]["id"])
    assert gap() < 0.75 * before
