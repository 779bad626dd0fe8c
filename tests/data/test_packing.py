from common import GOOD_RECORD
from synthetic import read_lists


def test_each_distinct_text_is_held_once():
    lists = read_lists([GOOD_RECORD, GOOD_RECORD | {"candidates": ["red cup", "red cup"]}])
    assert len(lists.queries) == 1
    assert len(lists.items) == 2
