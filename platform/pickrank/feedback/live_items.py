"""The items that were added, changed or removed while serving. An id's newest change counts."""

import json
import time
from typing import Any

import sqlalchemy as sql

from pickrank.feedback.store import FeedbackStore, group_key
from pickrank.feedback.tables import item_changes
from pickrank.model.item_changes import ItemChanges
from pickrank.settings import Limits


def change_items(store: FeedbackStore, model: str, changes: ItemChanges, limits: Limits) -> None:
    """Commits all the changes, or none if the model would then have too many."""
    rows = [
        {"model": model, "key": group_key(id_), "at": time.time(), "item": json.dumps([id_, item])}
        for id_, item in sorted(changes.items())
    ]
    insert = store.insert(item_changes)
    newer = {"at": insert.excluded.at, "item": insert.excluded.item}
    store.upgrade()
    with store.transaction() as connection:
        connection.execute(
            insert.on_conflict_do_update(index_elements=["model", "key"], set_=newer), rows
        )
        count = connection.scalar(sql.select(sql.func.count()).where(item_changes.c.model == model))
        limits.check("live_items", count or 0, "items that were changed while serving")


def summary_of_changes(store: FeedbackStore, model: str) -> tuple[Any, ...]:
    """Returns a few numbers that change whenever an item does."""
    store.upgrade()
    # Without the years, so that the sum keeps its microseconds.
    sums = (
        sql.func.count(),
        sql.func.max(item_changes.c.at),
        sql.func.sum(item_changes.c.at - 1.7e9),
    )
    with store.transaction() as connection:
        return tuple(
            connection.execute(sql.select(*sums).where(item_changes.c.model == model)).one()
        )


def changed_items(store: FeedbackStore, model: str) -> ItemChanges:
    if not store.exists():
        return {}
    query = sql.select(item_changes.c.item).filter_by(model=model).order_by(item_changes.c.key)
    with store.transaction() as connection:
        if not sql.inspect(connection).has_table(item_changes.name):  # Since version 5.
            return {}
        return dict(map(json.loads, connection.scalars(query)))
