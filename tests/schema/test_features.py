import numpy as np
import pytest

from pickrank import InputError
from pickrank.schema.parsing import parse
from pickrank.schema.records import Item, Record


def test_equal_features_are_stored_alike_however_they_are_written():
    plain = {"a": 7, "b": ["x", "y"]}
    odd = {"b": np.array(["y", "x", "y"]), "a": np.float32(7), "c": None, "d": float("nan")}
    spellings = [plain, odd, '{"a": 7.0, "b": ["x", "y"]}', list(plain.items())]
    assert [parse(Item, {"features": each}).features for each in spellings] == [
        {"a": 7, "b": ("x", "y")}
    ] * 4


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"query": {"features": {"a": {"b": 1}}}}, "'a' must be a number, a string"),
        ({"query": {"features": {"a": 10**400}}}, "'a' is infinite or too large"),
        ({"query": {"features": [1, 2]}}, "must be an object"),
        ({"query": {"features": dict.fromkeys(map(str, range(1001)), 1)}}, "PICKRANK_MAX_FEATURES"),
        ({"query": {"features": {"a": ["x"] * 501}}}, "PICKRANK_MAX_TAGS"),
        ({"history": ["x"] * 10_001}, "PICKRANK_MAX_HISTORY"),
        ({"question": "which?"}, "has 'question' but no `query`"),
    ],
)
def test_what_cannot_be_a_feature_or_is_past_a_limit_is_refused(more, cause):
    with pytest.raises(InputError, match=cause):
        parse(Record, {"candidates": ["a"], **more})
