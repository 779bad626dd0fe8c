import pytest

from common import TOOLS, as_read, problems_in
from pickrank import InputError
from synthetic import read_lists


def test_a_key_that_only_some_rows_have_is_kept():
    rows = [{"query_id": 1, "candidate": "saw"}, {"query_id": 1, "candidate": "awl", "chosen": 1}]
    lists = read_lists([rows[0], rows[1] | {"query": "mark", "group": "kim"}])
    assert (lists.groups.tolist(), lists.labels.tolist()) == (["kim"], [0, 1])


def test_judgements_with_no_list_id_are_known_by_their_query():
    judged = [("cut", "saw", 3), ("mark", "awl", 2), ("cut", "awl", 0)]
    rows = [{"query": query, "docid": id_, "rating": grade} for query, id_, grade in judged]
    reading = {"catalogue": TOOLS, "columns": {"candidate_id": "docid", "label": "rating"}}
    assert as_read(rows, **reading) == [
        ("cut", ["Hand saw", "Scratch awl"], [3, 0]),
        ("mark", ["Scratch awl"], [2]),
    ]
    with pytest.raises(InputError, match=r"several lists.*--column query_id=NAME"):
        as_read([*rows, rows[0] | {"rating": 0}], **reading)


@pytest.mark.parametrize("source", ["chosen", "clicks"])
def test_a_pick_that_grades_override_is_counted(source):
    shared = {"query_id": 1, "query": "cut"}
    rows = [
        shared | {"candidate_id": "saw", "label": 2},
        shared | {"candidate_id": "awl", "label": 0},
    ]
    reading = {"catalogue": TOOLS}
    if source == "chosen":
        rows[1]["chosen"] = True
    else:
        reading["clicks"] = [{"query_id": 1, "candidate_id": "awl"}]
    assert problems_in(rows, **reading)["overridden_pick"][0] == 1


def test_picks_are_not_merged_by_their_query_while_a_column_could_be_the_lists_id():
    rows = [
        {"search": n, "query": "cut", "candidate": text, "chosen": 1} for n, text in enumerate("ab")
    ]
    with pytest.raises(InputError, match=r"'search'.*--column query_id=NAME"):
        as_read(rows)
    assert len(as_read(rows, columns={"query_id": ""})) == 1
