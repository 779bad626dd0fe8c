"""Decisions, `no_pick` and relevance, from training to the reply."""

import json

import numpy as np
import pytest

import pickrank
import shoppers
import synthetic
from common import REQUEST
from pickrank import InputError, Ranker
from pickrank.calibration.promise import Promise
from pickrank.evaluation.gate import judge
from pickrank.evaluation.statistics import expected_calibration_error
from pickrank.model.decisions import LONGEST_OFFER

NEW = synthetic.with_no_picks(1500, seed=1)


@pytest.fixture(scope="module")
def choosy():
    return synthetic.fit(synthetic.with_no_picks(3000), epochs=2, adapter_epochs=0)


def test_answers_have_their_precision_and_a_no_pick_is_a_wrong_answer(choosy, tmp_path, cli):
    folder = synthetic.saved(choosy, tmp_path / "choosy")
    data = synthetic.write_jsonl(tmp_path / "new.jsonl", NEW)
    lines = cli("rank", folder, data, "--precision=0.7").out.splitlines()
    right = []
    for record, reply in zip(NEW, map(json.loads, lines), strict=True):
        action, sure = reply["decision"]["action"], reply["uncertainty"]
        if action == "answer":
            right.append(reply["results"][0]["id"] in record["chosen"])
        if action != "hand_over":
            assert sure["no_pick"] <= 0.5
            assert sure["novelty"] <= 0.98
            assert action == "answer" or len(sure["shortlist"]) <= LONGEST_OFFER
    assert len(right) > 0.2 * len(NEW)
    assert np.mean(right) > 0.7 - 2 * (0.7 * 0.3 / len(right)) ** 0.5

    row = pickrank.evaluate(folder, data)["decisions"][0]
    assert (row["target"], row["answered"]) == (0.7, pytest.approx(len(right) / len(NEW)))
    assert row["precision"] == pytest.approx(np.mean(right))
    assert row["precision_interval"][0] < row["precision"] < row["precision_interval"][1]


def test_no_pick_and_relevance_are_calibrated(choosy):
    summary = synthetic.measure(choosy, NEW)
    assert summary["no_pick"]["lists"] == sum(not record["chosen"] for record in NEW)
    assert summary["no_pick"]["auroc"] > 0.75
    assert summary["no_pick"]["ece"] < 0.04
    lists = synthetic.embedded(NEW)
    relevance = choosy.rank(choosy.featurise(lists), for_reply=True).relevance
    assert expected_calibration_error(relevance, lists.picked) < 0.02
    assert relevance[lists.picked].mean() > 3 * relevance[~lists.picked].mean()


def test_no_picks_change_no_score_and_can_be_left_out(choosy):
    without = synthetic.fit(
        synthetic.with_no_picks(3000), epochs=2, adapter_epochs=0, no_pick=False
    )
    ours, theirs = (Ranker(model).rank(**REQUEST) for model in (choosy, without))
    assert [r.score for r in ours.results] == [r.score for r in theirs.results]
    assert sum(result.probability for result in ours.results) == pytest.approx(1)
    assert theirs.uncertainty.no_pick is None


def test_no_picks_that_nothing_explains_get_their_share_and_no_more():
    """Counts and history of a later time would give the no-picks away."""
    records = shoppers.records(1500)
    for record in records[::3]:
        record["chosen"] = []
    model = synthetic.fit(records, catalogue=shoppers.CATALOGUE, epochs=0, adapter_epochs=0)
    requests = shoppers.records(200, seed=1)
    for request in requests:
        own = (record for record in records if record["group"] == request["group"])
        request["history"] = [id_ for record in own for id_ in record["chosen"]]
    later = synthetic.read_lists(requests, catalogue=shoppers.CATALOGUE)
    no_pick = model.rank(model.featurise(model.embed(later))).no_pick
    assert no_pick.mean() == pytest.approx(1 / 3, abs=0.06)


def test_a_tie_and_a_list_with_no_outcome_are_not_no_picks():
    shown = {"query": "mug", "candidates": ["cup", "hat"]}
    records = [shown | {"chosen": []}, shown, shown | {"chosen": [0, 1]}]
    records.append({"query": "mug", "candidates": ["cup"], "chosen": []})
    assert synthetic.read_lists(records).is_no_pick.tolist() == [True, False, False, False]
    tie = {"prompt": "mug", "chosen": "cup", "rejected": "cup "}
    assert not synthetic.read_lists([tie]).is_no_pick.any()


def test_a_target_that_the_data_cannot_show_answers_nothing_and_says_why(untrained, ranker):
    decision = Ranker(untrained).rank(**REQUEST, precision=0.5).decision
    assert decision.action != "answer"
    notes = [row["note"] for row in synthetic.measure(ranker._model, NEW[:50])["decisions"]]
    assert notes[0] is None
    assert "cannot show a precision of 99%; that would take about" in notes[-1]
    assert ranker.rank(**REQUEST).decision is None
    with pytest.raises(InputError):
        ranker.rank(**REQUEST, precision=95)


def test_no_decision_depends_on_the_samples(ranker):
    requests = [{"query": each["query"], "candidates": each["candidates"]} for each in NEW[:40]]
    first, *others = (
        [reply.decision for reply in ranker.rank_many(requests, precision=0.8, **options)]
        for options in ({}, {"samples": 0}, {"samples": 1, "seed": 3}, {"exact": True})
    )
    assert {"answer", "offer"} <= {decision.action for decision in first}
    assert others == [first] * 3


def test_a_model_that_learned_promises_nothing_until_it_is_recalibrated(model):
    learner = Ranker(model)

    def actions():
        replies = (learner.rank(r["query"], r["candidates"], precision=0.8) for r in NEW[:20])
        return {reply.decision.action for reply in replies}

    assert "answer" in actions()
    learner.learn(**REQUEST, chosen=REQUEST["candidates"][0]["id"])
    assert "answer" not in actions()
    learner.recalibrate(synthetic.records(600, seed=4))
    assert "answer" in actions()


def test_a_result_that_exploration_put_first_is_never_the_answer(ranker):
    requests = [{"query": each["query"], "candidates": each["candidates"]} for each in NEW[:200]]
    replies = ranker.rank_many(requests, precision=0.05, explore=1)
    replies = [reply for reply in replies if reply.uncertainty.novelty <= 0.98]
    found = {
        (reply.results[0].id == reply.uncertainty.shortlist[0], reply.decision.action == "answer")
        for reply in replies
    }
    assert found == {(True, True), (False, False)}


def with_base_scores(records):
    for record in records:
        for candidate in record["candidates"]:
            cosine = np.dot(candidate["embedding"], record["query"]["embedding"])
            candidate["base_score"] = 1e6 + cosine
    return records


def test_splitting_a_list_changes_no_relevance(shop):
    scored = synthetic.fit(with_base_scores(synthetic.records(400)), epochs=2, adapter_epochs=0)
    with_new_item = [{"id": "new", "features": {"brand": "acme"}}, {"id": "p1"}, {"id": "p2"}]
    cases = [
        (shop, shoppers.records(1, seed=3)[0], {"history": ["p1", "p5"]}),
        (shop, shoppers.request("p1", "p2") | {"candidates": with_new_item}, {"history": ["new"]}),
        (scored, with_base_scores(synthetic.records(1, seed=3, lengths=(6, 7)))[0], {}),
    ]
    for model, record, more in cases:
        found = []
        for candidates in (
            record["candidates"],
            record["candidates"][:1],
            record["candidates"][1:],
        ):
            reply = Ranker(model).rank(record["query"], candidates, **more)
            found.append({result.id: result.relevance for result in reply.results})
        assert found[0] == pytest.approx(found[1] | found[2], abs=1e-6)
        assert len(set(found[0].values())) == len(record["candidates"])


def test_a_lone_candidate_is_never_the_answer(ranker):
    reply = ranker.rank(REQUEST["query"], REQUEST["candidates"][:1], precision=0.5)
    assert (reply.uncertainty.confidence, reply.decision.action) == (1, "offer")


def test_lists_that_were_written_twice_do_not_break_the_promise():
    doubled = synthetic.fit(2 * synthetic.records(1200), epochs=1, adapter_epochs=0)
    row = synthetic.measure(doubled, synthetic.records(1500, seed=9))["decisions"][2]
    assert row["target"] < row["precision_interval"][1]


def test_a_window_that_overlaps_the_parents_data_keeps_no_pick_true(choosy):
    window = synthetic.with_no_picks(3000)[:1200] + synthetic.with_no_picks(1000, seed=2)
    continued = synthetic.fit(window, choosy, epochs=1, adapter_epochs=0)
    assert synthetic.measure(continued, NEW)["no_pick"]["ece"] < 0.07


def test_the_gate_counts_an_answer_to_a_no_pick_as_wrong(choosy):
    picks = synthetic.embedded([record for record in NEW if record["chosen"]])
    blind = choosy.with_calibration(no_pick=None)
    ranking = blind.rank(blind.featurise(picks))
    promise = Promise.fit(ranking.sureness, picks.picked[ranking.firsts].astype(float))
    blind = blind.with_calibration(promises=(promise,))
    assert judge(blind, choosy, picks)["reason"].startswith("its replies lack `no_pick`")
    verdict = judge(blind, choosy, synthetic.read_lists(NEW))
    assert "it promises a precision of 70%, but reaches" in verdict["reason"]
    assert verdict["lists"] == len(picks)


def test_an_unrelated_candidate_is_never_the_answer_if_training_had_none():
    """Every candidate suits its query, and among those the less similar ones are picked."""
    random, records = np.random.default_rng(0), []
    for query in random.normal(size=(400, synthetic.DIM)):
        near = query + 0.3 * random.normal(size=(4, synthetic.DIM))
        pick = (near @ query / np.linalg.norm(near, axis=1)).argmin()
        records.append({"query": query.tolist(), "candidates": near.tolist(), "chosen": [pick]})
    ranker = Ranker(synthetic.fit(records, epochs=2, adapter_epochs=0))
    query, candidates = records[0]["query"], records[0]["candidates"]
    assert ranker.rank(query, candidates, precision=0.5).decision.action == "answer"
    decision = ranker.rank(query, [*candidates[1:], -np.array(query)], precision=0.5).decision
    assert (decision.action, "least similarity" in decision.reason) == ("hand_over", True)
