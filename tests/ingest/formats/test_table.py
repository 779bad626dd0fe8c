import pytest

from common import TOOLS, as_read, problems_in, written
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


HEADER = "query_id,query,candidate,chosen,base_score"


@pytest.mark.parametrize(
    "bad", ["1,q,b,1,high", "1,q,b,maybe,2", "1,q,b,1,2,3", "1,q,b", ",q,b,1,2", "1,other,b,1,2"]
)
@pytest.mark.parametrize("at", [0, 1, 2])
def test_a_skipped_list_goes_whole(tmp_path, bad, at):
    rows = ["1,q,a,0,1", "1,q,c,0,1"]
    rows.insert(at, bad)
    path = written(
        tmp_path, "a.csv", HEADER, "0,p,a,1,1", "0,p,b,0,1", *rows, "2,r,a,0,1", "2,r,b,1,1"
    )
    assert read_lists(path, skip_bad=True).query_ids.tolist() == ["0", "2"]


def test_a_row_is_named_by_its_line_whatever_stands_above_it(tmp_path):
    path = written(tmp_path, "a.csv", "Title", HEADER, '0,p,"a', 'b",1,1', "", ",,", "0,p,c,0,x")
    with pytest.raises(InputError, match=r"a\.csv line 7: base_score: 'x' is not a finite number"):
        read_lists(path)
