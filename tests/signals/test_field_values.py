import numpy as np
import pytest

import pickrank
import shoppers
import synthetic
from pickrank import InputError, Ranker
from pickrank.data.embedding import embed_lists
from pickrank.evaluation.compatibility import compatibility
from pickrank.signals.field_values import Fields
from servers import api_client
from shoppers import scores


def test_a_model_with_no_text_needs_no_encoder_and_keeps_its_promises(shop, tmp_path):
    assert (shop.manifest.encoder, shop.manifest.base.source) == (None, "none")
    fresh = shoppers.records(1500, seed=1)
    measured = pickrank.evaluate(Ranker(shop), fresh)["model"]
    assert measured["top1"] > 0.6
    assert measured["ece"] < 0.05
    assert measured["coverage"] == pytest.approx(0.9, abs=0.05)


def test_novelty_follows_from_the_features(shop):
    usual, strange = ({"features": {"device": device}} for device in ("desk", "fridge"))
    results = Ranker(shop).uncertainty([usual, strange]).results
    assert [result.novelty for result in results] == [0, 1]


def test_a_lower_price_wins_on_any_scale(shop):
    candidates = [{"id": "p1", "features": {"price": price}} for price in (1e-9, 12, 40, 1e200)]
    ranked = [scores(Ranker(shop).rank({}, [each, {"id": "p2"}]))["p1"] for each in candidates]
    assert np.isfinite(ranked).all()
    assert min(ranked[:2]) > max(ranked[2:])


def test_a_request_may_lack_a_value_but_not_give_the_wrong_kind(shop_folder):
    def ranked(features):
        candidates = [{"id": "p1"}, {"id": "p2", "features": features}]
        return client.post("/v1/rank", json={"candidates": candidates})

    with api_client(shop_folder) as client:
        assert ranked({"brand": "unheard of", "price": None}).json()["notes"] == []
        assert "did you mean 'price'?" in ranked({"prize": 3}).json()["notes"][0]
        for features in ({"price": "cheap"}, {"brand": ["acme"]}):
            refused = ranked(features)
            assert refused.status_code == 422
            assert f"candidates[1].features: '{next(iter(features))}' must be" in refused.text
        assert client.post("/v1/rank", json=client.get("/example").json()).status_code == 200


def test_a_model_that_always_had_a_query_needs_one(ranker):
    with pytest.raises(InputError, match="query: needs `text`"):
        ranker.rank(None, synthetic.catalogue())


def test_a_field_that_both_sides_have_is_compared():
    def record(wanted, *offered):
        candidates = [{"features": {"price": price, "colour": colour}} for price, colour in offered]
        return {"query": {"features": {"price": wanted, "colour": "Red"}}, "candidates": candidates}

    lists = embed_lists(synthetic.read_lists([record(10, (10, "red"), (20, "blue"))]), None, None)
    colours, prices = Fields().fit(lists).compute(lists, {})[:, -8:].split(4, dim=1)
    assert colours.tolist() == [[1, 1, 1, 1], [1, 0, 0, 0]]
    twice = np.log1p(5 * np.log(20 / 10))
    np.testing.assert_allclose(prices, [[1, 0, -1, 1], [1, twice, twice - 1, 0]], rtol=1e-6)


def test_the_gate_refuses_a_feature_that_clients_do_not_send(shop):
    records = shoppers.records(200)
    for record in records:
        record["candidates"] = [{"id": candidate["id"]} for candidate in record["candidates"]]
    champion = synthetic.fit(records, catalogue=shoppers.CATALOGUE, epochs=0, adapter_epochs=0)
    its_lists = synthetic.read_lists(records, catalogue=shoppers.CATALOGUE)
    assert compatibility(shop, champion, its_lists).breaks == [
        "every candidate now needs the feature 'price'"
    ]
    assert compatibility(champion, shop, None).breaks == []
