import pytest

import pickrank
import synthetic
from common import FRESH_RECORDS, FRESH_REQUEST
from pickrank import Ranker

pytestmark = pytest.mark.slow


def test_register_gives_a_version_todays_items(register, model, cli, tmp_path):
    register(model)
    items = synthetic.write_jsonl(tmp_path / "items.jsonl", synthetic.catalogue())
    assert cli("register", "shop/1", "--catalogue", items).status == 0
    by_id = Ranker.load("shop/2").rank(
        FRESH_REQUEST["query"], synthetic.by_id(FRESH_RECORDS)[0]["candidates"]
    )
    assert by_id.results == Ranker.load("shop/1").rank(**FRESH_REQUEST).results


def ranked_ids(model, *ids):
    candidates = [{"id": id_} for id_ in ids] or None
    return {each.id for each in Ranker.load(model).rank(FRESH_REQUEST["query"], candidates).results}


def test_an_item_that_a_new_catalogue_lacks_ranks_only_if_it_is_named(
    register, model, cli, tmp_path
):
    register(model, FRESH_RECORDS)
    every = synthetic.catalogue()
    for version, items in enumerate([every, every[:2], every[1:3]], 1):
        file = synthetic.write_jsonl(tmp_path / "items.jsonl", items)
        assert cli("register", f"shop/{version}", "--catalogue", file).status == 0
        assert cli("promote", "shop", version + 1).status == 0
        assert ranked_ids("shop") == {item["id"] for item in items}
        assert ranked_ids("shop", "i0", "i29") == {"i0", "i29"}


@pytest.mark.parametrize("parent", [None, "shop"])
def test_training_with_a_new_catalogue_retires_the_champions_other_items(
    parent, mlflow_client, tmp_path
):
    def train(records, items, **more):
        recipe = synthetic.SMALL | {"epochs": 0, "adapter_epochs": 0}
        pickrank.train(records, "shop", recipe=recipe, catalogue=items, in_process=True, **more)

    whole = [{"query": each["query"], "chosen": each["chosen"]} for each in FRESH_RECORDS]
    train(whole, synthetic.catalogue())
    mlflow_client.set_registered_model_alias("shop", "champion", "1")
    gone = whole[0]["chosen"][0]
    items = [item for item in synthetic.catalogue() if item["id"] != gone]
    # A parent still knows the item, so its picks may stay in the log.
    train([r for r in whole if parent or r["chosen"] != [gone]], items, from_model=parent)
    assert ranked_ids("shop/2") == {item["id"] for item in items}
    assert gone in ranked_ids("shop/2", gone, items[0]["id"])
