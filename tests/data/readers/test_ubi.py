from common import (
    SHOP_CATALOGUE,
    SHOP_SHOWN,
    SHOP_TABLE,
    UBI_EVENTS,
    UBI_QUERIES,
    assert_reads_as_shop,
)

CLICKS = [{"query_id": id_, "candidate_id": picks[0]} for id_, _, _, picks in SHOP_SHOWN]


def test_ubi_and_a_table_of_clicks():
    assert_reads_as_shop(UBI_EVENTS + UBI_QUERIES, catalogue=SHOP_CATALOGUE)
    assert_reads_as_shop(UBI_QUERIES, clicks=UBI_EVENTS, catalogue=SHOP_CATALOGUE)
    assert_reads_as_shop(SHOP_TABLE.drop(columns="chosen"), clicks=CLICKS * 2)
