import pytest

from common import SHOP_CATALOGUE, SHOP_TABLE, assert_reads_as_shop, problems_in, unused_in, written
from pickrank import InputError
from synthetic import read_lists


def test_the_users_own_column_names():
    theirs = SHOP_TABLE.rename(columns={"query": "Search Term", "chosen": "clicked"})
    assert_reads_as_shop(theirs, columns={"query": "search term", "chosen": "clicked"})
    with pytest.raises(InputError, match="chosen=clickd: the data has no such column"):
        read_lists(SHOP_TABLE, columns={"chosen": "clickd"})
    items = [item | {"brand": "acme"} for item in SHOP_CATALOGUE]
    assert_reads_as_shop(
        SHOP_TABLE.drop(columns="candidate"), catalogue=items, columns={"text": "title"}
    )


def test_a_column_that_another_replaces_is_listed_as_unused():
    table = SHOP_TABLE.assign(typed=SHOP_TABLE["query"], query="raw")
    assert_reads_as_shop(table, columns={"query": "typed"})
    assert list(unused_in(table, columns={"query": "typed"})) == ["query (set aside)"]


@pytest.mark.parametrize("header", ["Kunde,Betrag,Datum", "id,amount,timestamp"])
def test_an_unknown_layout_is_one_message(tmp_path, header):
    path = written(tmp_path, "a.csv", header, *["a,1,2"] * 500)
    with pytest.raises(InputError, match=f"(?i){header.split(',')[1]}.*--column query=NAME"):
        problems_in(path)
