from pydantic_core import to_json

from pickrank.data.hashing import stable_hashes
from pickrank.data.typed_features import Features


def test_stable_hashes_are_those_of_each_rows_json():
    rows = [
        {"a": 1, 'b,"\n': 1e-7, "c": "x,y", "d": ("p", "q"), "e": True},
        {"a": 2.5, "e": False},
        {},
        {'b,"\n': -1e22, "c": "null"},
        {"a": 2.5, "e": False},
    ]
    expected = stable_hashes(map(to_json, rows)).tolist()
    assert Features.of(rows).stable_hashes().tolist() == expected
    assert Features.of([{}]).stable_hashes().tolist() == expected[2:3]
