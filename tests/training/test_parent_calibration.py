from dataclasses import replace

import pytest

import synthetic
from pickrank import Ranker
from pickrank.evaluation.summary import Evaluation
from pickrank.training.calibrate import calibrate


def hard_cases(model, count):
    """Corrections are no sample of the traffic. The model got two in three of these wrong."""
    records = synthetic.records(4 * count, seed=4)
    top1 = Evaluation.of(model, [synthetic.embedded(records)]).quality.model["top1"]
    wrong = [record for record, hit in zip(records, top1, strict=True) if hit == 0]
    right = [record for record, hit in zip(records, top1, strict=True) if hit == 1]
    return wrong[: 2 * count // 3] + right[: count // 3]


def test_an_unchanged_head_keeps_a_calibration_that_rests_on_more_lists(model):
    child = synthetic.fit(hard_cases(model, 200), model, epochs=0)
    assert child.manifest.calibration == model.manifest.calibration
    assert child.shortlister is model.shortlister
    for record in synthetic.records(5, seed=1):
        replies = [
            Ranker(each).rank(record["query"], record["candidates"]) for each in (child, model)
        ]
        # The counts and the memory now have the hard cases too, which moves the scores a little.
        confidences = [reply.uncertainty.confidence for reply in replies]
        assert confidences[0] == pytest.approx(confidences[1], abs=0.08)
    assert len(child.novelty["query"].held_out) == len(model.novelty["query"].held_out)


def test_a_changed_head_borrows_what_its_few_lists_cannot_show(model, caplog):
    """The child's scores are three times its parent's, so the temperature must be too."""
    few = synthetic.embedded(hard_cases(model, 60))
    child = replace(model, networks=model.with_head(model.networks.head.scaled(3)).networks)
    alone = calibrate(child, few, few, parent=None)
    helped = calibrate(child, few, few, parent=model)
    right = 3 * model.manifest.calibration.softmax_temperature
    assert alone.manifest.calibration.softmax_temperature > 1.8 * right
    assert helped.manifest.calibration.softmax_temperature == pytest.approx(right, rel=0.3)
    assert len(helped.shortlister.conformity) == len(model.shortlister.conformity)
    assert "If they are typical traffic" in caplog.text
