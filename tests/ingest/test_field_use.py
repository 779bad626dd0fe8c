from common import GOOD_RECORD, SHOP_TABLE, problems_in, unused_in


def test_a_records_unused_fields_are_listed_with_what_was_probably_meant():
    candidates = [{"text": "hat", "price": 3, "basescore": 1}, "cup"]
    record = GOOD_RECORD | {"query": {"text": "mug", "lang": "en"}, "candidates": candidates}
    assert unused_in([record | {"topn": 3, "user_id": "kim"}]) == {
        "topn": "the request option top_n",
        "user_id": "group",
        "query.lang": None,
        "candidates[].price": None,
        "candidates[].basescore": "base_score",
    }
    example = "'candidates[].basescore' (did you mean 'base_score'?)"
    assert problems_in([record]) == {"misspelt_field": (1, example)}


def test_a_tables_and_its_clicks_columns_are_accounted_for():
    clicks = [{"query_id": "q1", "candidate_id": "7", "dwell": 3}]
    assert unused_in(SHOP_TABLE) == {}
    assert unused_in(SHOP_TABLE.assign(price=3), clicks=clicks) == {"price": None, "dwell": None}
