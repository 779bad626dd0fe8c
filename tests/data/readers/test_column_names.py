import pytest

from common import SHOP_CATALOGUE, SHOP_TABLE, assert_reads_as_shop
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
