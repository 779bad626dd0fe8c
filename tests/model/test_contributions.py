"""Contributions, on models whose true causes are known, and against autograd."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import shoppers
import synthetic
from common import REQUEST, assert_same_results
from pickrank import InputError, Ranker
from pickrank.schema.requests import RankOptions


def sums_less_scores(reply):
    return [sum(each.contributions.values()) - each.score for each in reply.results]


def test_they_sum_to_the_score_but_for_one_constant(model, shop):
    assert model.networks.heads.has_trained
    request = shoppers.request("p1", "p5", "p6", "p9") | {"history": ["p1", "p2"]}
    for reply in (
        Ranker(model).rank(**REQUEST, explain=True),
        Ranker(shop).rank(**request, explain=True),
    ):
        assert np.ptp(sums_less_scores(reply)) < 1e-3
        assert np.ptp([each.score for each in reply.results]) > 1


def test_they_are_left_out_unless_asked_for_and_change_nothing(ranker):
    plain, explained = (ranker.rank(**REQUEST, explain=each) for each in (False, True))
    assert "contributions" not in plain.model_dump()["results"][0]
    assert_same_results(explained.results, plain.results)


def test_the_field_that_decides_gets_the_credit_with_its_sign():
    random, records = np.random.default_rng(0), []
    for _ in range(1500):
        price, rating, weight = random.uniform(1, 9, (3, 5))
        features = zip(price, rating, weight, strict=True)
        candidates = [{"features": {"price": p, "rating": r, "base": w}} for p, r, w in features]
        utility = -1.0 * price + 0.3 * rating + random.gumbel(size=5)
        records.append({"candidates": candidates, "chosen": [int(utility.argmax())]})
    ranker = Ranker(synthetic.fit(records, epochs=3, adapter_epochs=0))
    replies = ranker.rank_many(
        ({"candidates": r["candidates"]} for r in records[:100]), explain=True
    )
    rows = [
        (r["candidates"][each.index]["features"], each.contributions)
        for r, reply in zip(records, replies, strict=False)
        for each in reply.results
    ]
    # A feature that is named like a built-in cause is kept apart from it.
    sizes = {
        name: np.mean([abs(parts[name]) for _, parts in rows])
        for name in ("price", "rating", "features.base")
    }
    assert sizes["rating"] / sizes["price"] == pytest.approx(0.3, abs=0.1)
    assert sizes["features.base"] < 0.1 * sizes["price"]
    assert (
        np.corrcoef(
            [(features["price"], parts["price"]) for features, parts in rows], rowvar=False
        )[0, 1]
        < -0.8
    )


def test_they_are_near_integrated_gradients(model):
    batch = model.featurise(synthetic.embedded(synthetic.records(1, seed=7, lengths=(8, 9))))
    ours = model.rank(batch, RankOptions(samples=0, explain=True)).contributions
    inputs = {
        "items": batch.per_candidate(batch.items),
        "signals": batch.signals,
        "base_logits": batch.base_logits,
    }
    gaps = {name: each - each.mean(0) for name, each in inputs.items()}
    totals = dict.fromkeys(inputs, 0)
    for share in (np.arange(200) + 0.5) / 200:
        point = {
            name: (inputs[name] - (1 - share) * gaps[name]).requires_grad_() for name in inputs
        }
        slopes = torch.autograd.grad(
            model.networks.heads(replace(batch, item_of=None, **point)).mean(1).sum(),
            list(point.values()),
        )
        totals = {
            name: totals[name] + slope * gaps[name] / 200
            for name, slope in zip(inputs, slopes, strict=True)
        }
    causes = np.array([cause for signal in model.manifest.signals for cause in signal.causes])
    for name in ("counts", "memory"):
        expected = totals["signals"][:, causes == name].sum(1)
        np.testing.assert_allclose(
            ours[:, model.causes.index(name)], expected, atol=0.05 * np.abs(ours).max()
        )
    expected = totals["items"].sum(1) + totals["signals"][:, 0]
    np.testing.assert_allclose(
        ours[:, model.causes.index("vector")], expected, atol=0.05 * np.abs(ours).max()
    )


def test_many_lists_in_one_call_equal_single_calls_and_a_bad_one_is_named(ranker):
    requests = [
        {"query": r["query"], "candidates": r["candidates"]} for r in synthetic.records(300)
    ]
    replies = ranker.rank_many(requests, top_n=2)
    for number in (0, 255, 299):
        assert_same_results(
            replies[number].results, ranker.rank(**requests[number], top_n=2).results
        )
    assert ranker.rank_many([]) == []
    with pytest.raises(InputError, match=r"requests\[2\]: query.embedding: has 2 numbers"):
        ranker.rank_many([*requests[:2], REQUEST | {"query": [1, 2]}])
    with pytest.raises(InputError, match=r"requests\[0\].top_n: give it to rank_many"):
        ranker.rank_many([requests[0] | {"top_n": 1}])
    with pytest.raises(TypeError, match="did you mean 'top_n'"):
        ranker.rank_many(requests, topn=1)


def test_a_reply_displays_as_a_short_table_in_which_text_stays_text(ranker):
    items = synthetic.catalogue()
    reply = ranker.rank(
        REQUEST["query"],
        [each | {"id": f"<b>{each['id']}\n"} for each in items],
        explain=True,
        precision=0.8,
    )
    assert len(repr(reply)) < 1_200
    assert len(str(reply).splitlines()) == 12
    assert f"{reply.results[0].probability:.3f}" in repr(reply)
    assert "<b>" not in reply._repr_html_()
    assert reply._repr_html_().count("<tr>") == 9


def test_a_displayed_reply_names_its_results_by_their_texts_and_still_equals_its_json(ranker):
    items = [each | {"text": f"about {each['id']}"} for each in synthetic.catalogue()]
    requests = [{"query": REQUEST["query"], "candidates": items[at : at + 4]} for at in (0, 4)]
    for reply in ranker.rank_many(requests, top_n=3):
        rows = [line.split()[:3] for line in str(reply).splitlines()[2:5]]
        assert rows == [[result.id, "about", result.id] for result in reply.results]
        assert reply == type(reply).model_validate_json(reply.model_dump_json())
        assert "about" not in reply.model_dump_json() + str(dict(reply))
