"""What each user did while a champion and its challenger served side by side."""

import numpy as np
import sqlalchemy as sql

from pickrank.errors import InputError
from pickrank.evaluation.trial import Users, compared
from pickrank.feedback.store import FeedbackStore
from pickrank.feedback.tables import events, trials
from pickrank.schema.results import CompareResult


def newest_trial(store: FeedbackStore, model: str) -> CompareResult:
    """Compares the last two versions that served together, since their split was last changed."""
    setting = trials.c.champion, trials.c.challenger, trials.c.share
    of_model, newest = trials.c.model == model, None
    if store.exists():
        store.upgrade()
        with store.transaction() as connection:
            query = sql.select(trials).where(of_model).order_by(trials.c.at.desc())
            newest = connection.execute(query.limit(1)).first()
    if not newest:
        raise InputError(
            f"no challenger of {model} has served; promote one with --alias challenger, and run "
            f"`pickrank serve {model} --feedback --challenger-share 0.5`"
        )
    is_same = sql.tuple_(*setting) == (newest.champion, newest.challenger, newest.share)
    with store.transaction() as connection:
        changed = connection.scalar(sql.select(sql.func.max(trials.c.at)).where(of_model, ~is_same))
        is_in = sql.and_(of_model, is_same, trials.c.at > (changed or 0))
        first = connection.scalar(sql.select(sql.func.min(trials.c.at)).where(is_in)) or newest.at
        sides = [
            _users(connection, model, is_in & (trials.c.is_challenger == side), newest.at)
            for side in (False, True)
        ]
    result = compared(sides[0], sides[1], newest.share, (newest.at - first) / 86_400)
    versions = {"champion": newest.champion, "challenger": newest.challenger}
    return {"name": model, "versions": versions, "since": first, "until": newest.at, **result}


def _users(
    connection: sql.Connection, model: str, is_in: sql.ColumnElement[bool], until: float
) -> Users:
    """Counts a user's picks from the side's replies, and those made elsewhere after the first."""
    count, total = sql.func.count(), sql.func.coalesce(sql.func.sum(events.c.value), 0)
    users = sql.select(
        trials.c.user, count.label("requests"), sql.func.min(trials.c.at).label("at")
    )
    exposed = users.where(is_in).group_by(trials.c.user).subquery()
    totals = {user: [requests, 0, 0] for user, requests, _ in connection.execute(exposed.select())}
    of_replies = sql.select(trials.c.user, count, total).where(is_in).group_by(trials.c.user)
    elsewhere = sql.select(exposed.c.user, count, total).group_by(exposed.c.user)
    elsewhere = elsewhere.where(events.c.model == model, events.c.kind.in_(("list", "other")))
    # A purchase may follow the last request, but not by so long that another version caused it.
    elsewhere = elsewhere.where(events.c.at >= exposed.c.at, events.c.at <= until + 86_400)
    for query in (
        of_replies.join_from(trials, events, trials.c.request_id == events.c.request_id),
        elsewhere.join_from(exposed, events, exposed.c.user == events.c.group_key),
    ):
        for user, picks, value in connection.execute(query):
            if user in totals:  # A server may have written meanwhile.
                totals[user][1] += picks
                totals[user][2] += value
    return Users(*np.array(list(totals.values()), np.float64).reshape(-1, 3).T)
