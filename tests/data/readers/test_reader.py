import json

import pytest

from common import GOOD_RECORD
from pickrank import InputError
from synthetic import read_lists


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"query": "a", ', "is not JSON"),
        ("[" * 5000, "is not JSON"),
        ("42", "is not an object"),
        ({"query": "a"}, "has no `candidates`"),
        (GOOD_RECORD | {"candidates": []}, "candidates: List should have at least 1 item"),
        (GOOD_RECORD | {"chosen": ["red cup"]}, "the pick 'red cup' is not among the candidates"),
        (GOOD_RECORD | {"query": [1, float("nan")]}, "query.embedding: holds a NaN"),
        (GOOD_RECORD | {"query": [0, 0]}, "query.embedding: is all zeros"),
        (
            GOOD_RECORD | {"query": [1, 2], "candidates": ["a", [1, 2, 3]]},
            "has 3 numbers, but the first",
        ),
        (GOOD_RECORD | {"candidates": [{"id": 1, "text": "a"}, "b"]}, "the id '1' is repeated"),
        (GOOD_RECORD | {"candidates": ["a", {"text": "b", "label": 1}]}, "only some candidates"),
        (GOOD_RECORD | {"candidates": ["a", {"text": "b", "base_score": float("inf")}]}, "finite"),
        (GOOD_RECORD | {"candidates": ["a"] * 2001}, "2,001 .*limit of 2,000"),
    ],
)
def test_a_broken_record_is_named_in_one_line(tmp_path, line, cause):
    path = tmp_path / "picks.jsonl"
    path.write_text(
        f"{json.dumps(GOOD_RECORD)}\n\n{line if isinstance(line, str) else json.dumps(line)}"
    )
    with pytest.raises(InputError, match=cause) as error:
        read_lists(path)
    assert "picks.jsonl line 3" in str(error.value)
    assert "\n" not in str(error.value)
