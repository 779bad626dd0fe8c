import pytest

from common import (
    SHOP_CATALOGUE,
    SHOP_SHOWN,
    SHOP_TABLE,
    TOOLS,
    UBI_EVENTS,
    UBI_QUERIES,
    as_read,
    assert_reads_as_shop,
    problems_in,
    ubi_event,
)
from synthetic import read_lists

CLICKS = [{"query_id": id_, "candidate_id": picks[0]} for id_, _, _, picks in SHOP_SHOWN]


def test_ubi_and_a_table_of_clicks():
    assert_reads_as_shop(UBI_EVENTS + UBI_QUERIES, catalogue=SHOP_CATALOGUE)
    assert_reads_as_shop(UBI_QUERIES, clicks=UBI_EVENTS, catalogue=SHOP_CATALOGUE)
    assert_reads_as_shop(SHOP_TABLE.drop(columns="chosen"), clicks=CLICKS * 2)


QUERY = {"query_id": "q", "user_query": "mark", "timestamp": "2026-03-04T09:30:00Z"}
CLICK = ubi_event("click", "q", "awl")
READ = [("mark", ["Hand saw", "Scratch awl"], [0, 1])]


def test_without_hit_ids_the_impression_events_make_the_list():
    def impression(item, ordinal):
        attributes = {"object": {"object_id": item}, "position": {"ordinal": ordinal}}
        return QUERY | {"action_name": "impression", "event_attributes": attributes}

    events = [impression("awl", 1), CLICK, impression("saw", 0), impression("awl", 1)]
    assert as_read([QUERY, *events], catalogue=TOOLS) == READ
    assert as_read(events, catalogue=TOOLS) == READ


def test_a_bulk_files_action_lines_are_not_records():
    query = QUERY | {"query_response_hit_ids": ["saw", "awl"]}
    log = [{"index": {"_index": "ubi_queries"}}, query, {"create": {"_id": "1"}}, CLICK]
    assert as_read(log, catalogue=TOOLS) == READ


def test_legal_oddities_are_read_or_counted():
    second_page = {"timestamp": "2026-03-04T09:31:00Z", "query_response_hit_ids": ["awl"]}
    log = [
        QUERY | second_page,
        QUERY | {"query_response_hit_ids": ["saw"]},
        CLICK,
        {"action_name": "click", "query_id": "q", "event_attributes": {"position": {"ordinal": 1}}},
        {"query_id": "browse", "user_query": None, "query_response_hit_ids": ["axe"]},
    ]
    silent = ("", ["Felling axe"], [pytest.approx(float("nan"), nan_ok=True)])
    assert as_read(log, catalogue=TOOLS) == [silent, *READ]
    assert problems_in(log, catalogue=TOOLS) == {
        "later_page": (1, "record 1"),
        "unjoined": (1, "record 4"),
        "no_query": (1, "record 5"),
    }


def test_the_group_is_the_events_user_and_only_else_the_client():
    query = QUERY | {"query_response_hit_ids": ["saw", "awl"], "client_id": "search-service"}
    log = [query, query | {"query_id": "r"}, CLICK | {"user_id": "kim", "session_id": "s1"}]
    for columns, group in (
        ({}, "kim"),
        ({"group": "user_id"}, "kim"),
        ({"group": "session_id"}, "s1"),
    ):
        lists = read_lists(log, catalogue=TOOLS, columns=columns)
        assert lists.groups.tolist() == [group, "search-service"]
