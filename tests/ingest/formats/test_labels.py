import pandas as pd
import pytest

from common import GOOD_RECORD, as_read, problems_in, unused_in, written
from pickrank import InputError
from pickrank.ingest.reader import Reader
from pickrank.system.storage import Location
from synthetic import read_lists

ROWS = ["it has not come,card_arrival", "add money,top_up", "hello there,"]
CATEGORIES = ["card arrival", "top up"]
READ = [
    ("it has not come", CATEGORIES, [1, 0]),
    ("add money", CATEGORIES, [0, 1]),
    ("hello there", CATEGORIES, [0, 0]),
]


@pytest.mark.parametrize(
    "header", ["text,category", "Utterance,Intent", "query,chosen", "sentence,label"]
)
def test_usual_names_need_no_flag(tmp_path, header):
    path = written(tmp_path, "a.csv", header, *ROWS)
    assert as_read(path) == as_read(pd.read_csv(path)) == READ


def test_other_names_take_flags_and_other_columns_are_kept_or_listed(tmp_path):
    rows = [f"{row},kim,high" for row in ROWS]
    path = written(tmp_path, "a.csv", "Anliegen,Art,group,priority", *rows)
    columns = {"query": "anliegen", "chosen": "art"}
    assert as_read(path, columns=columns) == READ
    assert set(read_lists(path, columns=columns).groups) == {"kim"}
    assert unused_in(path, columns=columns) == {"priority": None}


def test_json_rows_may_lack_their_category_or_have_several():
    rows = [{"text": "hello"}, {"text": "both", "category": ["a", "b"], "id": 7}]
    assert as_read(rows) == [("hello", ["a", "b"], [0, 0]), ("both", ["a", "b"], [1, 1])]
    assert read_lists(rows).query_ids.tolist() == [None, "7"]


def test_a_name_counts_before_a_number_but_two_categories_are_ambiguous():
    assert as_read([{"text": "hi", "label": 3, "label_text": "greet"}])[0][1] == ["greet"]
    with pytest.raises(InputError, match="'category' and 'intent' could be `chosen`"):
        problems_in([{"text": "hi", "category": "chat", "intent": "greet"}])


def test_judgements_and_misnamed_candidates_are_not_taken_for_labels():
    judged = [{"query": "cut", "doc": doc, "label": n} for doc, n in (("saw", 1), ("awl", 0))]
    with pytest.raises(InputError, match=r"--column candidate=NAME.*'doc'.*--format labels"):
        problems_in(judged)
    assert problems_in(judged, format="labels")["conflicting_category"] == (1, "record 2")
    with pytest.raises(InputError, match="has 'documents' but no `candidates`"):
        problems_in([{"query": "cut", "documents": ["saw", "awl"], "chosen": [0]}])


def test_texts_to_rank_need_no_category_and_keep_their_order(tmp_path):
    catalogue = Reader(
        {"catalogue": [{"id": "a", "text": "A"}, {"id": "b", "text": "B"}]}
    ).catalogue
    for lines in (["Text", "yes, please", "no"], ["text;label", "yes, please;new", "no;"]):
        reader = Reader(catalogue=catalogue, purpose="rank")
        (lists,) = reader.dataset(written(tmp_path, "a.csv", *lines), Location.of(tmp_path))
        assert lists.queries.texts[lists.query_of].tolist() == ["yes, please", "no"]
        assert lists.ids.tolist() == ["a", "b"] * 2


@pytest.mark.parametrize(
    "rows",
    [
        [{"text": f"q{n // 10}", "doc": n, "label": "ab"[n % 10 == 9]} for n in range(100)],
        [{"query": "cut", "passage": "A saw cuts.", "label": "relevant"}],
    ],
)
def test_judgements_with_few_conflicts_are_not_taken_for_labels_either(rows):
    with pytest.raises(InputError, match="each row may be one candidate"):
        problems_in(rows)


def test_a_broken_first_record_does_not_make_a_labels_file():
    with pytest.raises(InputError, match="record 1: has no `candidates`"):
        read_lists([{"query": "q", "chosen": ["a"]}, GOOD_RECORD])


def test_the_categorys_column_stays_the_same():
    rows = [{"text": "a", "label": "x"}, {"text": "b", "label": ["x", "y"], "label_name": None}]
    assert [labels for _, _, labels in as_read(rows)] == [[1, 0], [1, 1]]


def test_categories_on_several_lines_are_several_and_a_plus_is_reported(tmp_path):
    path = written(tmp_path, "a.csv", "text,labels", 'both,"fees', 'pin"', "one,fees")
    assert [labels for _, _, labels in as_read(path)] == [[1, 1], [1, 0]]
    path = written(tmp_path, "b.csv", "text,labels", "both,fees+pin", "one,fees")
    assert problems_in(path)["joined_category"] == (1, "'fees+pin'")


@pytest.mark.parametrize("cells", [[[True, False, False], [False, True, True]], [[1, 0], [0, 1]]])
def test_a_flag_for_each_category_is_refused_by_name(tmp_path, cells):
    table = pd.DataFrame({"text": ["a", "b"], "labels": cells})
    table.to_csv(tmp_path / "a.csv", index=False)
    for data in (table, tmp_path / "a.csv"):
        with pytest.raises(InputError, match="has a 0 or 1 for each category"):
            problems_in(data)
