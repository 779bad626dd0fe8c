from common import (
    SHOP_CATALOGUE,
    UBI_EVENTS,
    UBI_QUERIES,
    assert_reads_as_shop,
    problems_in,
    ubi_event,
)
from synthetic import write_jsonl


def test_stray_events_are_counted_and_make_no_pair():
    strays = [
        ubi_event("click", "q9", "7"),
        ubi_event("click", "q1", "NA"),
        ubi_event("click", None, "007"),
        ubi_event("impression", "q1", "007"),
        UBI_EVENTS[0],
    ]
    log = UBI_QUERIES + UBI_EVENTS + strays
    assert_reads_as_shop(log, catalogue=SHOP_CATALOGUE)
    assert problems_in(log, catalogue=SHOP_CATALOGUE) == {
        "unknown_list": (1, "record 5 (list 'q9')"),
        "pick_not_shown": (1, "record 6 (item 'NA')"),
        "unjoined": (1, "record 7"),
        "not_a_pick": (1, "record 8 ('impression')"),
        "repeated_event": (1, "record 9"),
    }


def test_only_clicks_is_an_error_that_says_why(cli, tmp_path):
    path = write_jsonl(tmp_path / "clicks.jsonl", UBI_EVENTS)
    trained, checked = cli("train", path, "--name=shop"), cli("check", path)
    assert trained.status == checked.status == 2
    assert all("2 clicks that name a list" in text for text in (trained.err, checked.out))
