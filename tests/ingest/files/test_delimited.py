"""Tables as spreadsheets save them."""

import csv

import pandas as pd
import pytest

from common import SHOP_TABLE, as_read, assert_reads_as_shop, problems_in, written
from pickrank import InputError
from pickrank.ingest.reader import Reader
from synthetic import read_lists


def csv_text(table=SHOP_TABLE, **options):
    return table.to_csv(index=False, **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + csv_text(lineterminator="\r\n"),
        csv_text(sep=";"),
        csv_text(SHOP_TABLE.rename(columns=lambda name: f" {name.replace('_', ' ').title()} ")),
        "Picks, March to April\n\n" + csv_text() + ",,,,,,\n\n",
        csv_text(SHOP_TABLE.assign(chosen=SHOP_TABLE.chosen.map({1: "TRUE", 0: "FALSE"}))),
        csv_text(SHOP_TABLE.assign(chosen=SHOP_TABLE.chosen.map({1: "Yes", 0: ""}))),
        *(
            csv_text(
                SHOP_TABLE.assign(
                    timestamp=pd.to_datetime(SHOP_TABLE.timestamp).dt.strftime(spelling)
                )
            )
            for spelling in ("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%d %b %Y %X")
        ),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert_reads_as_shop(tmp_path / "a.csv")


def test_decimal_commas(tmp_path):
    scores = [0.5, -1.25, 1234.5, 3.0, 0.125]
    (tmp_path / "a.csv").write_text(
        csv_text(SHOP_TABLE.assign(base_score=scores), sep=";", decimal=",")
    )
    assert list(read_lists(tmp_path / "a.csv").base_scores) == scores


def test_ids_that_were_saved_as_numbers(tmp_path):
    items = written(tmp_path, "items.csv", "id,text", "41.0,saw", "4a,awl", "041,axe")
    rows = ["query,candidate_id,chosen", "cut,41,1.0", "cut,4a,", "cut,041,0"]
    data = written(tmp_path, "a.csv", *rows)
    assert as_read(data, catalogue=items) == [("cut", ["saw", "awl", "axe"], [1, 0, 0])]
    with pytest.raises(InputError, match="has lost its last digits"):
        as_read(written(tmp_path, "b.csv", rows[0], "cut,4.00638E+12,1"), catalogue=items)


def test_a_title_with_a_known_word_is_no_header_and_versions_are_no_numbers(tmp_path):
    lines = ["Category,Tools", "query,candidate_id,candidate,chosen", "q,2.0,old,0", "q,2.1,new,1"]
    assert read_lists(written(tmp_path, "a.csv", *lines)).ids.tolist() == ["2.0", "2.1"]


@pytest.mark.parametrize("cell", ["['awl', 'axe']", "['awl' 'axe']", '["awl", "axe"]'])
def test_a_list_that_was_saved_in_a_cell(tmp_path, cell):
    pd.DataFrame([{"anchor": "cut", "positive": "saw", "negative": cell}]).to_csv(
        tmp_path / "a.csv"
    )
    assert as_read(tmp_path / "a.csv") == [("cut", ["saw", "awl", "axe"], [1, 0, 0])]
    pd.DataFrame([{"text": "make holes", "tags": cell}]).to_csv(tmp_path / "b.csv")
    assert as_read(tmp_path / "b.csv") == [("make holes", ["awl", "axe"], [1, 1])]


HEADER = "query_id\tquery\tcandidate\tlabel"


@pytest.mark.parametrize(
    "texts",
    [
        ['"Shut the gate.', "The sheep ran.", 'Shut it now."', "It rained."],
        ['"Short."', '"North Wind" is a poem.'],
        ['A 12" saw', '"Never closed'],
    ],
)
@pytest.mark.parametrize("is_text_last", [False, True])
def test_quotes_in_a_tsv_that_quotes_nothing_are_kept(tmp_path, texts, is_text_last):
    labels = [1, *[0] * (len(texts) - 1)]
    rows = [
        HEADER.split("\t"),
        *(["q", "who", t, str(n)] for t, n in zip(texts, labels, strict=True)),
    ]
    order = [0, 1, 3, 2] if is_text_last else [0, 1, 2, 3]
    path = written(tmp_path, "a.tsv", *("\t".join(row[at] for at in order) for row in rows))
    assert as_read(path) == [("who", texts, labels)]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("text", ['"A" b', "a\nb", "a\tb", 'a\n\n"b"\tc', '"a"'])
def test_a_tsv_from_a_spreadsheet_is_unquoted(tmp_path, quoting, text):
    with (tmp_path / "a.tsv").open("w", newline="") as file:
        rows = [["query", "label", "candidate"], [text, 1, text], [text, 0, "other"]]
        csv.writer(file, delimiter="\t", quoting=quoting).writerows(rows)
    assert as_read(tmp_path / "a.tsv") == [(text, [text, "other"], [1, 0])]


def test_stray_quotes_in_a_csv_are_reported(tmp_path):
    header = HEADER.replace("\t", ",")
    one_line = written(tmp_path, "a.csv", header, 'q,who,"A" b,1', "q,who,c,0")
    assert "a.csv line 2: is not CSV" in problems_in(one_line)["broken_record"][1]
    swallowing = written(tmp_path, "b.csv", header, 'q,who,"a,1', 'q,who,b",0', "q,who,c,1")
    assert problems_in(swallowing)["rows_in_quotes"] == (1, f"{swallowing} line 2")
    never_closed = written(tmp_path, "c.csv", header, 'q,who,"a,1', "q,who,b,0")
    with pytest.raises(InputError, match="line 2: is not CSV"):
        as_read(never_closed, skip_bad=True)


def test_a_row_of_totals_is_no_item(tmp_path):
    text = "id,title,price\ntotal,Total Recall,\nk2,Lamp,3.5\nTotal,,3.5\n"
    (tmp_path / "items.csv").write_text(text)
    assert Reader({"catalogue": tmp_path / "items.csv"}).catalogue.ids.tolist() == ["total", "k2"]
