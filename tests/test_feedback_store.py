"""What the feedback store keeps through a kill and through a change of its format."""

import sqlite3
from contextlib import closing

from pickrank.feedback.store import FeedbackStore


def impression(request_id):
    return {"request_id": request_id, "model": "a", "version": "1", "shown_at": 1, "request": "{}"}


def test_a_version_1_store_is_marked_2_only_by_new_impressions(home):
    FeedbackStore().add_impressions([impression("old")], [])
    with closing(sqlite3.connect(home / "feedback.db", isolation_level=None)) as connection:
        connection.execute("UPDATE pickrank_format SET version = 1")
        store = FeedbackStore()
        assert store.pick_counts() == {("a", "1"): (1, 0)}
        assert connection.execute("SELECT * FROM pickrank_format").fetchall() == [(1,)]
        store.add_impressions([impression("new")], [])
        assert connection.execute("SELECT * FROM pickrank_format").fetchall() == [(2,)]
    assert FeedbackStore().pick_counts() == {("a", "1"): (2, 0)}
