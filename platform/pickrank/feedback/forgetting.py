"""Removing all that the feedback store has of one user."""

import json
import time

import sqlalchemy as sql

from pickrank.feedback.store import (
    FeedbackStore,
    chunks,
    group_key,
)
from pickrank.feedback.tables import (
    OF_IMPRESSIONS,
    contents,
    forgettings,
    histories,
    impressions,
    picks,
)
from pickrank.schema.results import ForgetResult


def forget(store: FeedbackStore, group: str) -> ForgetResult:
    """Removes the group's impressions and picks for every model, and the texts that no other has.

    It reads every impression once, since no index says which of them use a text.
    """
    result = ForgetResult(impressions=0, picks=0, texts=0)
    if not store.exists():
        return result
    store.upgrade()
    own: list[str] = []
    own_contents: set[str] = set()
    others_contents: set[str] = set()
    for page in store.pages(impressions.select()):
        for row in page:
            request = json.loads(row.request)
            is_own = request.get("group") == group
            if is_own:
                own.append(row.request_id)
            (own_contents if is_own else others_contents).update(
                [request["query"], *request["items"]]
            )

    def delete(connection: sql.Connection, column: sql.Column[str], keys: list[str]) -> int:
        deletions = (column.table.delete().where(column.in_(part)) for part in chunks(keys))
        return sum(connection.execute(deletion).rowcount for deletion in deletions)

    with store.transaction() as connection:
        if store.is_sqlite:  # Or the rows' bytes would stay in the file's free pages.
            connection.exec_driver_sql("PRAGMA secure_delete=ON")
        result["impressions"] = delete(connection, impressions.c.request_id, own)
        result["picks"] = delete(connection, picks.c.request_id, own)
        result["texts"] = delete(connection, contents.c.key, sorted(own_contents - others_contents))
        for column in OF_IMPRESSIONS:
            delete(connection, column, own)
        delete(connection, histories.c.group_key, [group_key(group)])
        connection.execute(forgettings.insert().values(at=time.time()))
    if store.is_sqlite:
        with store.transaction() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    return result
