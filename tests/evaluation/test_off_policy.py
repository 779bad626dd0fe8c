import json
from dataclasses import replace

import numpy as np
import pytest

import pickrank
import synthetic
from common import post_pick, post_rank
from pickrank.evaluation.off_policy import estimate
from pickrank.stored.bundle import save_bundle
from servers import api_client


@pytest.fixture
def all_reported(model, tmp_path):
    """The same model, with a recipe which says that clients report every pick."""
    recipe = model.manifest.recipe.model_copy(update={"silence_is_no_pick": True})
    manifest = model.manifest.model_copy(update={"recipe": recipe})
    return synthetic.saved(replace(model, manifest=manifest), tmp_path / "all-reported")


def test_silence_counts_as_zero_only_if_the_recipe_says_so(bundle_folder, all_reported):
    first_was_picked = []
    with api_client(bundle_folder, feedback=True) as client:
        for number, record in enumerate(synthetic.records(130, seed=6)):
            request_id, shown = post_rank(
                client, query=record["query"], candidates=record["candidates"]
            )
            first_was_picked.append(number < 20 and shown[:1] == record["chosen"])
            if number < 20:
                post_pick(client, request_id, *record["chosen"])
    too_new = pickrank.evaluate(bundle_folder, "feedback:test")
    assert too_new["lists"] == 20
    assert too_new["off_policy"]["pick_rate"] is None
    unknown = pickrank.evaluate(bundle_folder, "feedback:test", attribution_seconds=0)["off_policy"]
    assert unknown["impressions"] == 20
    assert unknown["logged_pick_rate"] == pytest.approx(np.mean(first_was_picked[:20]))
    settled = pickrank.evaluate(all_reported, "feedback:test", attribution_seconds=0)["off_policy"]
    assert settled["pick_rate"] == pytest.approx(np.mean(first_was_picked))
    assert settled["effective_sample_size"] == 130


@pytest.mark.slow
def test_another_models_pick_rate_is_estimated_from_the_traffic_that_explored(
    bundle_folder, all_reported, ranker, tmp_path, cli
):
    """The log is of a poor model that returns one result, and explored only later."""
    save_bundle(synthetic.fit(synthetic.records(300), epochs=0), tmp_path / "poor")
    traffic = synthetic.records(1500, seed=8, lengths=(3, 4))
    with api_client(tmp_path / "poor", feedback=True) as client:
        replies = []
        for number, record in enumerate(traffic):
            explore = int(number >= 100)
            replies.append(post_rank(client, **record, top_n=1, explore=explore))
        for (request_id, shown), record in zip(replies, traffic, strict=True):
            if shown == record["chosen"]:
                post_pick(client, request_id, *shown)
    unknown = pickrank.evaluate(bundle_folder, "feedback:test", attribution_seconds=0)["off_policy"]
    assert "silence_is_no_pick" in unknown["declined"]
    command = ["evaluate", all_reported, "feedback:test", "--attribution-seconds=0"]
    found = json.loads(cli(*command, "--json").out)["off_policy"]
    truth = pickrank.evaluate(ranker, traffic)["model"]["top1"]
    assert found["impressions"] == 1500 - 100
    assert found["left_out"] == 100
    # Exploring draws at random, so a 95% interval would miss in one run of twenty.
    assert found["pick_rate"] == pytest.approx(truth, abs=0.1)
    assert found["logged_pick_rate"] < truth - 0.2
    assert "100 more are left out" in cli(*command).out


def test_the_estimate_undoes_the_logs_preference_or_declines():
    rng = np.random.default_rng(0)
    held = 0
    for _ in range(100):
        is_easy = rng.random(5_000) < 0.5
        propensities = np.where(is_easy, 0.9, 0.1)
        agrees = rng.random(5_000) < propensities
        picked = rng.random(5_000) < np.where(is_easy, 0.8, 0.2) * agrees
        low, high = estimate(agrees, propensities, picked)["interval"]
        held += 0.42 < low < 0.5 < high < 0.58
    assert held >= 90
    assert "never show" in estimate(agrees & is_easy, propensities * is_easy, picked)["declined"]
    assert "are needed" in estimate(agrees[:50], propensities[:50], picked[:50])["declined"]
