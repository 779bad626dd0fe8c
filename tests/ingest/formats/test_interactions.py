import pytest

from pickrank import InputError
from pickrank.data.lists import Lists
from pickrank.ingest.reader import Reader

TABLE = """CustomerID,StockCode,Description,Quantity,InvoiceDate
17.0,85A,LAMP,6,2010-12-01 08:26:00
17.0,85a,SMALL LAMP,1,2010-12-01 08:26:00
17.0,85A,LAMP,2,2010-12-01 08:26:00
,99,POSTAGE,1,2010-12-01 09:00:00
18.0,85A,damaged,-2,2010-12-02 10:00:00
18.0,85A,LAMP (old),1,2010-12-03 10:00:00
"""


def read(tmp_path, text, **reading):
    (tmp_path / "rows.csv").write_text(text)
    reader = Reader(reading)
    return Lists.joined(list(reader.shards(tmp_path / "rows.csv"))), reader


def test_a_users_rows_of_one_time_are_one_list_and_the_odd_rows_are_counted(tmp_path):
    lists, reader = read(tmp_path, TABLE)
    assert lists.groups.tolist() == ["17", "18"]
    assert lists.is_retrieved.all()
    assert lists.ids[lists.picked].tolist() == ["85A", "85a", "85A"]
    texts = dict(zip(reader.catalogue.ids, reader.catalogue.contents.texts, strict=True))
    assert texts == {"85A": "LAMP", "85a": "SMALL LAMP", "99": "POSTAGE"}
    counted = {row["kind"]: row["count"] for row in reader.problems.as_rows()}
    assert counted == {"no_user": 1, "no_value": 1, "other_description": 1}


def test_the_catalogues_own_text_counts_and_it_gains_the_other_items(tmp_path):
    _, reader = read(tmp_path, TABLE, catalogue=[{"id": "85A", "text": "Brass lamp"}])
    catalogue = reader.catalogue
    assert catalogue.contents.texts[catalogue.row_of["85A"]] == "Brass lamp"
    assert len(catalogue) == 3


def test_only_the_events_that_are_picks_count(tmp_path):
    text = "user,item,event,timestamp\n1,a,view,1700000000\n1,b,Purchase,1700000009\n"
    lists, _ = read(tmp_path, text)
    assert lists.ids[lists.picked].tolist() == ["b"]
    with pytest.raises(InputError, match="--pick-action"):
        read(tmp_path, text.replace("Purchase", "stare"))


@pytest.mark.parametrize(
    ("texts", "is_retrieved"), [("aaabbb", True), ("abcdef", False), ("aabccd", None)]
)
def test_a_category_has_many_texts_and_an_item_about_one(tmp_path, texts, is_retrieved):
    rows = (f"u{n},{text},{'xy'[n // 3]},170000000{n}\n" for n, text in enumerate(texts))
    table = "group,text,chosen,timestamp\n" + "".join(rows)
    if is_retrieved is None:
        with pytest.raises(InputError, match="--format interactions or --format labels"):
            read(tmp_path, table)
    else:
        assert read(tmp_path, table)[0].is_retrieved.all() == is_retrieved


def test_a_row_without_its_item_is_named(tmp_path):
    with pytest.raises(InputError, match="line 3: chosen is missing"):
        read(tmp_path, TABLE.replace("85a", ""))
