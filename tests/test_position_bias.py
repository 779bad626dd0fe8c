"""`position_bias: auto`, on logs whose true bias is known, and metrics that are weighted by it."""

import json
import logging

import numpy as np
import pytest
import torch

import logs
import synthetic
from pickrank.data.bias_estimate import resolve_bias
from pickrank.data.position_bias import PositionBias
from pickrank.evaluation.calibration_quality import auroc, expected_calibration_error
from pickrank.training.objectives.head_objective import LabelledBatch


@pytest.fixture
def estimate(caplog):
    caplog.set_level(logging.INFO, "pickrank")
    return lambda records: resolve_bias("auto", [synthetic.read_lists(records)])


@pytest.mark.parametrize(("bias", "top_n"), [(0, 6), (1, 6), (2, 6), (0, 3), (1, 3)])
def test_exploration_shows_the_bias(estimate, bias, top_n):
    found = estimate(logs.explored_log(2000, bias, top_n=top_n))
    assert found.with_propensities == (pytest.approx(bias, abs=0.25) if bias else 0)


@pytest.mark.parametrize("bias", [0, 1])
def test_queries_that_recur_in_other_orders_show_the_bias(estimate, bias):
    found = estimate(logs.search_log(2000, shuffle=2, position_bias=bias))
    assert found.others == (pytest.approx(bias, abs=0.25) if bias else 0)


def test_recurring_queries_show_it_in_feedback_that_never_explored(estimate):
    records = logs.search_log(1500, shuffle=2, position_bias=1)
    for record in records:
        for position, candidate in enumerate(record["candidates"]):
            candidate["propensity"] = float(position == 0)
    assert estimate(records).with_propensities == pytest.approx(1, abs=0.25)


def test_one_odd_impression_does_not_hide_it(estimate):
    records = logs.explored_log(1500, 1)
    next(r for r in records if r["chosen"])["candidates"][-1]["propensity"] = 0.9
    assert estimate(records).with_propensities == pytest.approx(1, abs=0.25)


def test_a_shuffled_log_shows_the_bias(estimate):
    random, records = np.random.default_rng(0), []
    for position in random.choice(4, 600, p=np.array([12, 6, 4, 3]) / 25):
        candidates = [{"text": text, "propensity": 1 / 4} for text in "abcd"]
        records.append(
            {"query": f"q{len(records)}", "candidates": candidates, "chosen": [position]}
        )
    assert estimate(records).with_propensities == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "records",
    [logs.search_log(800, position_bias=1), logs.explored_log(800, 1, explore=0)],
    ids=["one order for each query", "no exploration"],
)
def test_a_log_that_cannot_show_it_gets_none_and_says_so(estimate, records, caplog):
    assert estimate(records).largest == 0
    assert "cannot show it" in caplog.text


def test_a_file_that_lists_its_picks_first_is_not_taken_for_bias(estimate, caplog):
    records = [
        r | {"candidates": sorted(r["candidates"], key=lambda c: c["id"] not in r["chosen"])}
        for r in logs.search_log(800)
    ]
    assert estimate(records).largest == 0
    assert "reached its bound" in caplog.text


def test_the_bias_of_feedback_leaves_labelled_lists_alone():
    plan = synthetic.plan(
        logs.drifting_day(0, 100) + logs.explored_log(1200, 1), position_bias="auto"
    )
    assert plan.manifest.position_bias.others == 0
    lists = plan.samples["train"]
    examples = LabelledBatch.of(plan.manifest, lists, torch.arange(len(lists)))
    # Only the labelled lists have 8 candidates.
    assert (examples.biases == 0).tolist() == (examples.batch.lengths == 8).tolist()


def test_a_weight_counts_as_that_many_copies():
    random = np.random.default_rng(0)
    confidence, weights = random.random(200), np.tile([1, 3], 100)
    correct = (random.random(200) < confidence - 0.3).astype(float)
    copies = confidence.repeat(weights), correct.repeat(weights)
    assert auroc(confidence, correct, weights) == pytest.approx(auroc(*copies))
    weighted = expected_calibration_error(confidence, correct, weights)
    assert weighted == pytest.approx(expected_calibration_error(*copies))


def test_weighted_metrics_are_labelled(cli, bundle_folder, tmp_path):
    records = synthetic.records(40, seed=1)
    command = ["evaluate", bundle_folder, synthetic.write_jsonl(tmp_path / "a.jsonl", records)]
    said = cli(*command, "--position-bias=1", "--report", tmp_path / "report.html").out
    for text in (said, (tmp_path / "report.html").read_text()):
        assert "weighted for a position bias of 1" in text
    auto = cli(*command, "--position-bias=auto", "--json")
    assert (json.loads(auto.out)["weighted"], "cannot show it" in auto.err) == (False, True)
    assert "write auto, or a number from 0 to 4" in cli(*command, "--position-bias=9").err

    # A pick at position k weighs k, and only one at position 1 was shown first.
    weights = PositionBias.everywhere(1).weights(synthetic.read_lists(records))
    shown = json.loads(cli(*command, "--position-bias=1", "--json").out)["shown"]
    assert shown["top1"] == pytest.approx((weights == 1).sum() / weights.sum())
