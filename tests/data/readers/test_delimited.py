"""Tables as spreadsheets save them."""

import pandas as pd
import pytest

from common import SHOP_TABLE, as_read, assert_reads_as_shop, written
from pickrank import InputError
from synthetic import read_lists


def csv(table=SHOP_TABLE, **options):
    return table.to_csv(index=False, **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + csv(lineterminator="\r\n"),
        csv(sep=";"),
        csv(SHOP_TABLE.rename(columns=lambda name: f" {name.replace('_', ' ').title()} ")),
        "Picks, March to April\n\n" + csv() + ",,,,,,\n\n",
        csv(SHOP_TABLE.assign(chosen=SHOP_TABLE.chosen.map({1: "TRUE", 0: "FALSE"}))),
        csv(SHOP_TABLE.assign(chosen=SHOP_TABLE.chosen.map({1: "Yes", 0: ""}))),
        *(
            csv(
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
    (tmp_path / "a.csv").write_text(csv(SHOP_TABLE.assign(base_score=scores), sep=";", decimal=","))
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
