import pytest

from common import unused_in, written
from pickrank import InputError
from synthetic import read_lists

ROWS = ["query_id,candidate_id,chosen,Device,price,mode", "1,a,1,phone,9.5,bus", "1,b,0,phone,,car"]
ROWS += ["2,a,0,desk,12,bus", "2,b,1,desk,3,car"]
NAMED = ["device", "Price", "mode"]


def candidates_features(lists):
    return lists.candidate_features.rows()


def test_a_column_that_never_differs_within_a_list_describes_its_query(tmp_path):
    path = written(tmp_path, "a.csv", *ROWS)
    lists = read_lists(path, features=NAMED)
    assert lists.query_features.rows() == [{"device": "phone"}, {"device": "desk"}]
    assert candidates_features(lists)[:2] == [{"mode": "bus", "price": 9.5}, {"mode": "car"}]
    assert unused_in(path, features=NAMED[1:]) == {"device": None}


@pytest.mark.parametrize(
    "row",
    [
        {"text": "hi", "category": "greet"},
        {"query": "hi", "candidates": ["a", "b"]},
        {"prompt": "hi", "chosen": "a", "rejected": "b"},
        {"anchor": "hi", "positive": "a", "negative": "b"},
    ],
)
def test_where_a_row_is_a_whole_list_its_features_are_the_querys(row):
    lists = read_lists([row | {"plan": "free"}], features=["plan"])
    assert (lists.queries.texts[0], lists.query_features.rows()) == ("hi", [{"plan": "free"}])


@pytest.mark.parametrize(
    ("name", "cause"), [("prise", "no such column"), ("position", "not known before")]
)
def test_a_wrong_name_is_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_lists(written(tmp_path, "a.csv", *ROWS), features=["mode", name])


def test_a_candidates_own_features_add_to_its_catalogues_and_override_them():
    catalogue = [{"id": "a", "text": "saw", "features": {"price": 1, "brand": "acme"}}]
    own = {"id": "a", "features": {"price": 2, "sale": True}}
    records = [{"query": "q", "candidates": [each]} for each in (own, own | {"text": "Big saw"})]
    lists = read_lists(records, catalogue=catalogue)
    assert candidates_features(lists) == [{"brand": "acme", "price": 2, "sale": True}] * 2
