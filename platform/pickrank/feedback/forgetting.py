"""Removing all that the feedback store has of one user."""

import json
import time
from collections.abc import Sequence

import sqlalchemy as sql

from pickrank.data.contents import DESCRIBED_COLUMNS, Contents
from pickrank.data.lists import Lists
from pickrank.data.typed_features import from_stored
from pickrank.feedback.store import FeedbackStore, chunks, contents_of, group_key, where_in
from pickrank.feedback.tables import (
    OF_IMPRESSIONS,
    contents,
    events,
    forgettings,
    histories,
    impressions,
    picks,
)
from pickrank.feedback.traces import Traces
from pickrank.schema.results import ForgetResult


def forget(store: FeedbackStore, traces: Traces) -> ForgetResult:
    """Deletes a user's impressions and picks for every model, and the texts that no other has.

    It reads every impression once, since no index says which of them use a text. Texts that `prune`
    has left without an impression go too, as nothing says whose they were. The user's texts are
    added to `traces`.
    """
    started = store.refuse_earlier_impressions(traces.group)
    own: list[str] = []
    own_contents: set[str] = set()
    others_contents: set[str] = set()
    for page in store.pages(impressions.select()):
        for row in page:
            request = json.loads(row.request)
            is_own = request.get("group") == traces.group
            if is_own:
                own.append(row.request_id)
                for features in request.get(Lists.features.name) or ():
                    traces.add_features(traces.group, from_stored(features), of_query=False)
            (own_contents if is_own else others_contents).update(contents_of(request))
    private = own_contents - others_contents
    with store.transaction() as connection:
        for content in where_in(connection, contents.c.key, sorted(private)):
            described = dict(zip(DESCRIBED_COLUMNS, json.loads(content.description), strict=False))
            traces.add_texts(True, [described[Contents.texts]])
            features = from_stored(described.get(Contents.features))
            traces.add_features(traces.group, features, of_query=True)
        # A newer one belongs to an impression that was written during the search.
        older = sql.select(contents.c.key).where(contents.c.last_shown_at < started)
        unused = {key for key in connection.scalars(older) if key not in others_contents}

    with store.transaction() as connection:
        result = ForgetResult(
            impressions=_delete(connection, impressions.c.request_id, own),
            picks=_delete(connection, picks.c.request_id, own),
            texts=_delete(connection, contents.c.key, sorted(private | unused)),
            test_lists=0,
        )
        for column in OF_IMPRESSIONS:
            _delete(connection, column, own)
        result["picks"] += _delete(connection, events.c.group_key, [group_key(traces.group)])
        _delete(connection, histories.c.group_key, [group_key(traces.group)])
        connection.execute(forgettings.insert().values(at=time.time()))
    return result


def _delete(connection: sql.Connection, column: sql.Column[str], keys: Sequence[str]) -> int:
    deletions = (column.table.delete().where(column.in_(part)) for part in chunks(keys))
    return sum(connection.execute(deletion).rowcount for deletion in deletions)
