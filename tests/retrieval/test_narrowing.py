import pytest

import buyers
import shoppers
from buyers import ids
from pickrank import InputError, Ranker
from pickrank.data.columns import objects
from pickrank.data.typed_features import Features
from pickrank.retrieval.narrowing import matching
from servers import api_client


@pytest.mark.parametrize(
    ("conditions", "is_wanted"),
    [
        ({"shelf": "shelf 7", "price": {"max": 3}}, lambda s, p: s == 7 and p <= 3),
        (
            {"shelf": ["Shelf 1", "Shelf 2"], "tags": ["sale", "x"]},
            lambda s, p: s in (1, 2) and p % 2,
        ),
        ({"price": "24"}, lambda s, p: p == 24),
        ({"id": ["s1-1", "gone"]}, lambda s, p: s == p == 1),
        ({"shelf": "none such"}, lambda s, p: False),
    ],
)
def test_a_filter_acts_before_the_cut(recommender, conditions, is_wanted):
    every = [(s, p) for s in range(buyers.SHELVES) for p in range(buyers.PER_SHELF)]
    reply = Ranker(recommender).rank(None, history=["s3-1"], filter=conditions, top_n=30)
    assert set(ids(reply)) == {f"s{s}-{p}" for s, p in every if is_wanted(s, p)}
    assert bool(reply.notes) == (not reply.results)


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ({"prise": 3}, "did you mean 'price'"),
        ({"price": "cheap"}, "is a number"),
        ({"shelf": {"min": 1}}, "takes no range"),
        ({"price": {"below": 1}}, "below"),
        ({"price": [[1]]}, "is no value"),
    ],
)
def test_a_filter_that_could_not_be_meant_is_refused(recommender, conditions, cause):
    with pytest.raises(InputError, match=cause):
        Ranker(recommender).rank(None, filter=conditions, top_n=3)


def test_given_candidates_keep_their_positions_and_share_all_the_chance(shop):
    acme, bolt = shoppers.of_brand("acme"), shoppers.of_brand("bolt")
    request = shoppers.request(bolt[0], acme[0], acme[1], acme[2])
    reply = Ranker(shop).rank(**request, filter={"brand": "ACME"}, exclude=[acme[1]])
    assert {(r.index, r.id) for r in reply.results} == {(1, acme[0]), (3, acme[2])}
    alone = Ranker(shop).rank(**shoppers.request(acme[0], acme[2]))
    assert [r.probability for r in reply.results] == pytest.approx(
        [r.probability for r in alone.results], abs=1e-3
    )
    assert set(reply.uncertainty.shortlist) <= set(ids(reply))


def test_items_like_one_leave_it_out_over_http(recommender_folder):
    with api_client(recommender_folder, feedback=True) as client:

        def rank(**request):
            return client.post("/v1/rank", json=request | {"top_n": 5})

        reply = rank(query={"id": "s4-4"}, exclude=["s4-5"]).json()
        assert reply["notes"] == []
        assert len({r["id"] for r in reply["results"]} - {"s4-4", "s4-5"}) == 5
        assert "not in the catalogue" in rank(query={"id": "gone"}).text
        assert rank(filter={"price": 99}, precision=0.5).json()["decision"]["action"] == "hand_over"


def test_a_filter_takes_a_whole_number_for_an_id_and_yes_for_true():
    ids, features = objects(["1", "2"]), Features.of([{"organic": "No"}, {"organic": "Yes"}])
    for conditions in ({"id": [2.0]}, {"organic": [True]}):
        assert matching(conditions, ids, features, ()).tolist() == [False, True]
