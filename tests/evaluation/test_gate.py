"""What the gate lets through and what it refuses."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

import shoppers
import synthetic
from common import FRESH_RECORDS
from pickrank.calibration.promise import Promise
from pickrank.encoders.pins import EncoderPin
from pickrank.evaluation.gate import judge
from pickrank.ingest.reader import Reader
from pickrank.model.item_changes import with_items
from synthetic import read_lists

LISTS = read_lists(synthetic.records(300, seed=3))


def changed(model, **fields):
    return replace(model, manifest=model.manifest.model_copy(update=fields))


def hotter(model, factor):
    own = model.calibration.probabilities
    return model.with_calibration(
        probabilities=own.model_copy(update={"temperature": factor * own.temperature})
    )


def with_encoder(model, name):
    pin = {"name": name, "revision": "0", "query_prompt": "", "candidate_prompt": ""}
    return changed(model, encoder=EncoderPin(**pin))


def rotated(records):
    """As another encoder of the same length would have embedded them."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(synthetic.DIM,) * 2))[0]

    def moved(item):
        return item | {"embedding": (rotation @ item["embedding"]).tolist()}

    return [
        r | {"query": moved(r["query"]), "candidates": list(map(moved, r["candidates"]))}
        for r in records
    ]


@pytest.fixture(scope="module")
def in_another_space():
    return synthetic.fit(rotated(synthetic.records(800)), adapter_epochs=0)


@pytest.mark.parametrize(("factor", "passes"), [(1.02, True), (4, False), (1 / 4, False)])
def test_the_same_order_with_worse_probabilities_is_refused(model, factor, passes):
    verdict = judge(hotter(model, factor), model, LISTS)
    assert verdict["gain"] == 0
    assert verdict["passed"] == passes
    assert ("probabilities are clearly worse" in verdict["reason"]) != passes


def test_a_champion_that_knows_little_is_not_saved_by_its_calibration(model):
    candidate = hotter(model, 1 / 2.5)
    champion = synthetic.fit(synthetic.records(1000), epochs=0, adapter_epochs=0)
    verdict = judge(candidate, champion, read_lists(synthetic.records(1000, seed=3)))
    assert verdict["metrics"]["candidate"]["ece"] > verdict["metrics"]["champion"]["ece"] + 0.05
    assert verdict["passed"]


def test_an_encoder_cannot_replace_ready_vectors_of_unknown_origin(model, in_another_space):
    candidate = with_encoder(in_another_space, "some/encoder")
    verdict = judge(candidate, model, read_lists(rotated(synthetic.records(100, seed=3))))
    assert verdict["passed"] is False
    assert verdict["gain"] is None
    assert "not known to come from its encoder, some/encoder" in verdict["reason"]


def test_an_encoder_that_made_the_champions_vectors_may_replace_them(model):
    assert judge(with_encoder(model, "some/encoder"), model, LISTS)["passed"]


def test_another_encoder_is_refused_if_clients_send_bare_vectors(model):
    old = with_encoder(model, "old/encoder")
    new = with_encoder(model, "new/encoder")
    assert "come from old/encoder" in judge(new, old, LISTS, champions_lists=LISTS)["reason"]
    # Without the champion's test lists, nothing shows that they do not.
    assert "(if any do) come from old/encoder" in judge(new, old, LISTS)["reason"]


@pytest.mark.parametrize("is_continued", [False, True])
def test_ready_vectors_from_another_space_are_refused(model, in_another_space, is_continued):
    candidate = in_another_space
    if is_continued:
        candidate = synthetic.fit(rotated(synthetic.records(800)), model, adapter_epochs=0)
    its_own = read_lists(rotated(synthetic.records(100, seed=3)))
    verdict = judge(candidate, model, its_own, champions_lists=LISTS)
    assert verdict["gain"] > -0.01  # On its own lists, nothing seems wrong.
    assert verdict["passed"] is False
    assert "may use other encoders" in verdict["reason"]


@pytest.mark.slow
def test_the_gate_refuses_a_loss_few_lists_and_a_break(model, untrained):
    good, poor = model, untrained
    lists = read_lists(FRESH_RECORDS)
    passed = judge(good, poor, lists)
    assert passed["passed"]
    assert 0 < passed["interval"][0] < passed["gain"] < passed["interval"][1]
    assert set(passed["metrics"]) == {"candidate", "champion", "base", "shown"}
    assert {"ece", "coverage"} < set(passed["metrics"]["champion"])
    assert not judge(poor, good, lists)["passed"]
    unopposed = judge(poor, None, lists)
    assert unopposed["passed"] is True
    assert unopposed["gain"] == 0
    assert "needs 50 lists" in judge(good, poor, read_lists(FRESH_RECORDS[:49]))["reason"]
    stocked = model.with_catalogue(
        synthetic.plan(FRESH_RECORDS, catalogue=synthetic.catalogue()).catalogue
    )
    assert "it has no catalogue" in judge(good, stocked, lists)["reason"]


@pytest.mark.slow
def test_one_group_still_gives_an_interval(model, untrained):
    lists = read_lists([record | {"group": "one"} for record in FRESH_RECORDS])
    low, high = judge(model, untrained, lists)["interval"]
    assert high - low > 0.03


@pytest.mark.slow
def test_a_guests_lists_count_singly_in_the_interval(model, untrained):
    guests = FRESH_RECORDS[:60]
    named_guests = [record | {"group": "guest"} for record in guests]
    users = [record | {"group": n} for n, record in enumerate(FRESH_RECORDS[60:])]
    blank = judge(model, untrained, read_lists(guests + users))
    named = judge(model, untrained, read_lists(named_guests + users))
    assert named["interval"] == blank["interval"]


def noisy(model, size, seed):
    """Returns the model with noise on the weights of its signals."""
    head = deepcopy(model.networks.heads)
    noise = np.random.default_rng(seed).normal(size=head.signal_gains.shape[1])
    head.signal_gains += size * head.signal_gains.abs().mean() * torch.tensor(noise).float()
    return model.with_heads(head).with_calibration(is_stale=False)


def test_a_loss_within_noise_passes_and_a_real_one_does_not(model):
    verdicts = [judge(noisy(model, 0.5, seed), model, LISTS) for seed in range(4)]
    assert min(verdict["gain"] for verdict in verdicts) < 0
    assert all(verdict["passed"] for verdict in verdicts)
    assert "which is a loss" in judge(noisy(model, 30, 0), model, LISTS)["reason"]


@pytest.mark.parametrize(("shift", "passes"), [(0.1, True), (-2, False), (2, False)])
def test_the_same_order_with_worse_relevance_is_refused(model, shift, passes):
    relevance = model.calibration.relevance
    shifted = relevance.model_copy(update={"intercept": relevance.intercept + shift})
    shifted = model.with_calibration(relevance=shifted)
    verdict = judge(shifted, model, LISTS)
    assert (verdict["gain"], verdict["passed"]) == (0, passes)
    assert ("`relevance` is clearly worse" in verdict["reason"]) != passes


def test_a_version_may_not_lose_a_field_or_the_promise(model):
    reason = judge(model.with_calibration(relevance=None, promises=()), model, LISTS)["reason"]
    assert "its replies lack `relevance`" in reason
    assert "it answers 0% of the lists" in reason


def test_a_version_must_know_the_champions_ids_and_take_its_own_items(shop):
    lists = read_lists(shoppers.records(100, seed=1), catalogue=shoppers.CATALOGUE)
    fewer = shop.with_catalogue(shop.catalogue[np.arange(2)])
    assert "does not know 22 of the champion's ids" in judge(fewer, shop, lists)["reason"]
    tagged = [{"id": "p0", "features": {"brand": ["a", "b"], "tags": []}}]
    mistyped = with_items(shop, Reader({"catalogue": tagged}).catalogue.succeeding(shop.catalogue))
    assert "refuses an item of its own catalogue" in judge(mistyped, shop, lists)["reason"]


def test_a_version_may_not_lose_by_ignoring_a_feature_that_clients_send(shop):
    records = shoppers.records(1200)
    without_price = synthetic.by_id(records)
    blind = synthetic.fit(without_price, catalogue=shoppers.CATALOGUE, epochs=1, adapter_epochs=0)
    fresh = shoppers.records(1000, seed=1)
    own, sent = (
        read_lists(x, catalogue=shoppers.CATALOGUE) for x in (synthetic.by_id(fresh), fresh)
    )
    assert "it ignores ['price']" in judge(blind, shop, own, champions_lists=sent)["reason"]


def test_a_champion_that_just_misses_its_precision_does_not_block_an_honest_version(model):
    lists = model.embed(LISTS)
    ranking = model.rank(model.featurise(lists))
    surest = np.argsort(-ranking.sureness)
    correct = lists.picked[ranking.firsts][surest]
    count = np.flatnonzero(correct.cumsum() / np.arange(1, len(correct) + 1) > 0.87)[-1] + 1
    sureness = ranking.sureness[surest][:count].repeat(20)
    # It claims a precision of 90% for lists of which 87% are right.
    champion = model.with_calibration(
        promises=[Promise.fit(sureness, np.full(len(sureness), 0.93))]
    )
    verdict = judge(model, champion, LISTS)
    ours, theirs = (verdict["decisions"][name][2] for name in ("candidate", "champion"))
    assert theirs["precision"] < theirs["target"] < theirs["precision_interval"][1]
    assert theirs["answered"] > ours["answered"] + 0.15
    assert verdict["passed"]


def test_a_version_that_answers_far_fewer_requests_is_refused(model):
    many = synthetic.embedded(synthetic.records(3000, seed=3))
    ranking = model.rank(model.featurise(many))
    surest = np.argsort(-ranking.sureness)[:1000]
    sureness, correct = ranking.sureness[surest], many.picked[ranking.firsts][surest].astype(float)
    lists = many[np.sort(surest[::3])]
    champion = model.with_calibration(promises=[Promise.fit(sureness.repeat(9), correct.repeat(9))])
    candidate = model.with_calibration(promises=[Promise.fit(sureness[::100], correct[::100])])
    verdict = judge(candidate, champion, lists)
    assert not verdict["passed"]
    assert "it answers 0% of the lists" in verdict["reason"]
    assert judge(champion, candidate, lists)["passed"]
    # A champion whose answers no longer have their precision has no share to defend.
    reckless = Promise.fit(np.linspace(0, 1, 500), np.ones(500))
    assert judge(model, model.with_calibration(promises=[reckless]), LISTS)["passed"]


def test_a_new_category_does_not_hide_that_a_version_answers_nothing():
    random = np.random.default_rng(0)
    centres = random.normal(size=(5, 8))
    items = [{"id": f"c{n}", "embedding": centre} for n, centre in enumerate(centres)]
    rows = [
        {"query": centres[n % 4] + 0.3 * random.normal(size=8), "chosen": [f"c{n % 4}"]}
        for n in range(700)
    ]
    champion, candidate = (synthetic.fit(rows[:600], catalogue=items[:n], epochs=1) for n in (4, 5))
    lists = read_lists(rows[600:], catalogue=items)
    assert judge(candidate, champion, lists)["passed"]
    assert (
        "it answers 0%" in judge(candidate.with_calibration(promises=()), champion, lists)["reason"]
    )
