import pytest

import shoppers
from common import REQUEST
from pickrank import Ranker
from servers import api_client


def test_a_request_with_unused_fields_passes_and_its_reply_notes_them(bundle_folder):
    candidates = [candidate | {"basescore": 1} for candidate in REQUEST["candidates"]]
    with api_client(str(bundle_folder)) as client:
        plain = client.post("/v1/rank", json=REQUEST).json()
        odd = client.post("/v1/rank", json=REQUEST | {"topn": 1, "candidates": candidates}).json()
        inputs = {"inputs": [REQUEST["query"] | {"price": 3}]}
        single = client.post("/v1/uncertainty", json=inputs).json()
    assert (plain["notes"], plain["results"]) == ([], odd["results"])
    assert odd["notes"] == [
        "the field 'topn' is not used; did you mean 'top_n'?",
        "the field 'candidates[].basescore' is not used; did you mean 'base_score'?",
    ]
    assert single["notes"] == ["the field 'inputs[].price' is not used"]


def test_a_feature_of_the_model_counts_outside_features_too(shop, shop_folder):
    nested = shoppers.request("p1", "p2")
    nested["candidates"][0]["features"] = {"price": 0.5, "brand": "dune"}
    first = {"id": "p1", "price": 0.5, "brand": "dune", "colour": "red"}
    # Where it is given twice, `features` counts.
    second = {"id": "p2", "price": 1, "features": {"price": 20}}
    loose = {"device": "desk", "candidates": [first, second]}
    with api_client(shop_folder) as client:
        usual, expected, reply = (
            client.post("/v1/rank", json=body).json()
            for body in (shoppers.request("p1", "p2"), nested, loose)
        )
        wrong = client.post("/v1/rank", json={"candidates": [{"id": "p1", "price": "low"}]})
    assert shoppers.scores(reply) == pytest.approx(shoppers.scores(expected))
    assert shoppers.scores(reply)["p1"] > shoppers.scores(usual)["p1"] + 1
    assert reply["notes"] == ["the field 'candidates[].colour' is not used"]
    assert "'price' must be a number" in wrong.json()["detail"]
    in_python = Ranker(shop).rank(nested["query"], loose["candidates"])
    assert shoppers.scores(in_python) == pytest.approx(shoppers.scores(expected), abs=1e-4)


def test_an_id_of_the_catalogue_that_is_sent_as_a_text_gets_a_note(shop):
    ranker, request = Ranker(shop), shoppers.records(1)[0]
    known, vector = shop.catalogue.ids[0], [1.0] * shop.dim
    as_text = [{"text": known, "embedding": vector}]
    (note,) = ranker.rank(request["query"], as_text).notes
    assert note.endswith(f'send {{"id": "{known}"}}')
    assert ranker.rank(request["query"], [{"id": known}]).notes == []
