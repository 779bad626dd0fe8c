"""Values that differ only in case are one value."""

from dataclasses import replace

import pytest

import shoppers
import synthetic
from common import assert_same_results
from pickrank import Ranker


def results(model, spell):
    new = {"id": "new", "features": {"brand": spell("acme"), "tags": [spell("new")], "price": 20}}
    history = ["p0", {"id": "other", "features": {"brand": spell("bolt")}}]
    query = {"features": {"device": spell("desk")}}
    reply = Ranker(model).rank(query, [new, {"id": "p1"}], history=history)
    return reply.model_dump()["results"]


@pytest.mark.parametrize("is_older", [False, True])
def test_a_request_may_spell_a_value_in_any_case(shop, is_older):
    if is_older:
        shop = replace(shop, manifest=shop.manifest.model_copy(update={"spellings": None}))
    assert_same_results(results(shop, str.upper), results(shop, str))
    assert results(shop, "un{}".format)[0]["score"] != results(shop, str)[0]["score"]


def test_training_reads_every_spelling_as_the_commonest():
    plain, mixed = shoppers.records(200), shoppers.records(200)
    for record in mixed[::3]:
        record["query"]["features"]["device"] = record["query"]["features"]["device"].title()
    ours, theirs = (synthetic.plan(each, catalogue=shoppers.CATALOGUE) for each in (mixed, plain))
    assert ours.manifest.features == theirs.manifest.features
    assert ours.manifest.data_fingerprint == theirs.manifest.data_fingerprint
