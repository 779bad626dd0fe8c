import json

import pytest

import synthetic
from pickrank import Ranker
from pickrank.sampling.novelty import NOVEL
from pickrank.serving.example import example_request


@pytest.mark.slow
def test_the_example_of_a_shop_with_short_queries_is_not_novel(pytestconfig):
    shop = pytestconfig.rootpath / "examples/shop"
    records = map(json.loads, (shop / "purchases.jsonl").read_text().splitlines()[:400])
    model = synthetic.fit(
        list(records), catalogue=shop / "products.csv", epochs=0, adapter_epochs=0
    )
    ranker = Ranker(model)
    assert ranker.rank(model.catalogue.contents.texts[0]).uncertainty.novelty > NOVEL
    assert ranker.rank(**example_request(model)).uncertainty.novelty <= NOVEL
