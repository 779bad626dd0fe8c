import pytest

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
