import pytest

from common import TOOLS, as_read, problems_in, ubi_event
from pickrank import InputError


def record(*ids, pick="saw"):
    return {"query": "cut", "candidates": [{"id": id_} for id_ in ids], "chosen": [pick]}


def test_a_few_unknown_items_are_named_and_their_lists_still_count():
    log = [record("gone", "saw", "awl"), record("saw", "lost", pick="lost")]
    log += [record("saw", "awl")] * 20
    assert as_read(log, catalogue=TOOLS) == [("cut", ["Hand saw", "Scratch awl"], [1, 0])] * 21
    assert problems_in(log, catalogue=TOOLS) == {
        "unknown_item": (2, "the ids 'gone', 'lost'"),
        "lost_pick": (1, "record 2"),
    }


def test_many_unknown_items_are_an_error_except_in_an_event_log():
    log = [record("gone", "saw", "awl")]
    with pytest.raises(InputError, match=r"'gone' is not in the catalogue.*1 of the 3 candidates"):
        as_read(log, catalogue=TOOLS)
    query = {"query_id": "q", "user_query": "cut", "query_response_hit_ids": ["gone", "saw", "awl"]}
    events = [query, ubi_event("click", "q", "saw")]
    assert as_read(events, catalogue=TOOLS) == as_read(log, catalogue=TOOLS, skip_bad=True)
    with pytest.raises(InputError, match="there is no catalogue"):
        as_read(events)
