"""Whether each version keeps its promises on live traffic, by the recent feedback.

Precision and coverage are measured on the requests that got feedback. That is fair only if those
are like all the others: if people report mostly mistakes, both look worse than they are.
"""

import time
from typing import Any

import sqlalchemy as sql
from scipy.stats import binom

from pickrank.calibration.wilson import wilson_interval
from pickrank.feedback.store import FeedbackStore
from pickrank.feedback.tables import corrections, impressions, picks, promises, reviews
from pickrank.sampling.novelty import NOVEL
from pickrank.schema.results import LivePromise, LiveQuality
from pickrank.settings import ATTRIBUTION_SECONDS

RECENT_DAYS = 7
# On a busy server the period is shorter, so that the query stays quick.
_MOST_IMPRESSIONS = 200_000
_STEP_SECONDS = 60, 300, 900, 3_600, 10_800, 86_400
# A promise is called broken if so bad a result would be this rare, were it kept.
_LEVEL = 0.001
# A model's own share of novel queries rests on few lists, so this many times it is still usual.
_NOVEL_TOLERANCE = 3


def live_quality(store: FeedbackStore, model: str) -> dict[str, LiveQuality]:
    """Returns the figures of each version that served lately, all over one period."""
    with store.transaction() as connection:
        if not sql.inspect(connection).has_table(promises.name):  # Version 1 has none.
            return {}
        of_model = sql.select(impressions.c.shown_at).filter_by(model=model)
        newest_first = of_model.order_by(impressions.c.shown_at.desc())
        oldest = connection.scalar(newest_first.offset(_MOST_IMPRESSIONS).limit(1))
        since = max(time.time() - RECENT_DAYS * 86_400, oldest or 0)
        # In an older store, `needs_pick` was set without the recipe's word.
        needs_pick = promises.c.needs_pick if store.is_current else sql.false()
        totals = _totals(model, since, needs_pick, impressions.c.version, _has_reviews(connection))
        rows = connection.execute(totals).mappings().all()

    by_version: dict[str, LiveQuality] = {}
    for row in rows:
        usual_novel = (1 - NOVEL) * row["requests"]
        p_value = binom.sf(row["novel"] - 1, row["requests"], (1 - NOVEL) * _NOVEL_TOLERANCE)
        novel = _promise(row["novel"], row["requests"], usual_novel)
        assert novel
        by_version[row["key"]] = LiveQuality(
            since=since,
            precision=_promise(row["right"], row["answers"], row["precision"], row["cut_right"]),
            coverage=_promise(
                row["covered"], row["shortlists"], row["coverage"], row["cut_covered"]
            ),
            novel=novel | {"is_broken": bool(p_value < _LEVEL)},
        )
    return by_version


def live_series(store: FeedbackStore, model: str) -> dict[str, Any]:
    """Returns the recent traffic in up to about 60 steps of time, over all versions."""
    store.upgrade()
    now, shown_at = time.time(), impressions.c.shown_at
    with store.transaction() as connection:
        recent = (
            sql.select(shown_at).filter_by(model=model).where(shown_at > now - RECENT_DAYS * 86_400)
        )
        newest = recent.order_by(shown_at.desc()).limit(_MOST_IMPRESSIONS).subquery()
        first = connection.scalar(sql.select(sql.func.min(newest.c.shown_at))) or now
        step = next(each for each in _STEP_SECONDS if now - first <= 60 * each)
        # PostgreSQL rounds where SQLite cuts, and both subtract whole seconds alike.
        second = sql.cast(shown_at - 0.4999, sql.BigInteger)
        key = second - second % sql.literal_column(str(step))
        rows = connection.execute(
            _totals(model, first - 1, promises.c.needs_pick, key, True)
        ).mappings()
        names = "requests", "picked", "answers", "right", "precision"
        steps = [{"at": row["key"]} | {name: row[name] or 0 for name in names} for row in rows]
    return {"seconds": step, "now": now, "steps": sorted(steps, key=lambda each: each["at"])}


def _has_reviews(connection: sql.Connection) -> bool:
    return sql.inspect(connection).has_table(reviews.name)  # Since version 5.


def _totals(
    model: str,
    since: float,
    needs_pick: sql.ColumnElement[bool],
    key: sql.ColumnElement[Any],
    has_reviews: bool,
) -> sql.Select[Any]:
    def exists(table: sql.Table, *conditions: sql.ColumnElement[bool]) -> sql.Exists:
        return sql.exists().where(table.c.request_id == promises.c.request_id, *conditions)

    # A reviewer answers the hardest requests, which are no sample of all.
    is_users = ~exists(reviews) if has_reviews else sql.true()
    has_pick, is_corrected = exists(picks) & is_users, exists(corrections) & is_users
    # Where `top_n` cut the results, a pick can only be of those shown, which would flatter them.
    is_judged = is_corrected | (has_pick & ~promises.c.is_cut)
    # Where clients report every pick, an answer that got none in time is a wrong one.
    is_settled = is_corrected | (impressions.c.shown_at < time.time() - ATTRIBUTION_SECONDS)
    is_counted = (needs_pick & is_settled & is_users) | (~needs_pick & is_judged)
    is_answer = is_counted & promises.c.precision.is_not(None)
    has_shortlist = is_judged & has_pick & promises.c.coverage.is_not(None)
    is_held = picks.c.position.between(promises.c.shortlist_first, promises.c.shortlist_last)
    is_right, is_covered = (
        exists(picks, picks.c.position == 0) & is_users,
        exists(picks, is_held) & is_users,
    )
    count, total = sql.func.count, sql.func.sum
    columns = {
        "requests": count(),
        "picked": count().filter(has_pick),
        "novel": count().filter(promises.c.is_novel),
        "answers": count().filter(is_answer),
        "right": count().filter(is_answer, is_right),
        "cut_right": count().filter(
            ~needs_pick, ~is_judged, promises.c.precision.is_not(None), is_right
        ),
        "precision": total(promises.c.precision).filter(is_answer),
        "shortlists": count().filter(has_shortlist),
        "covered": count().filter(has_shortlist, is_covered),
        "cut_covered": count().filter(~is_judged, is_covered),
        "coverage": total(promises.c.coverage).filter(has_shortlist),
    }
    return (
        sql.select(key.label("key"), *(each.label(name) for name, each in columns.items()))
        .join_from(impressions, promises, impressions.c.request_id == promises.c.request_id)
        .where(impressions.c.model == model, impressions.c.shown_at > since)
        .group_by(sql.text("1"))
    )


def _promise(
    hits: int, requests: int, promised_hits: float | None, cut_hits: int = 0
) -> LivePromise | None:
    """Compares the hits with those promised, to which each request adds its own target.

    `cut_hits` are plain picks from results that `top_n` cut. They stay out of the rate, but speak
    for the promise, or clients that pick when it is right and correct when it is wrong would
    always seem to break it.
    """
    if not requests or promised_hits is None:
        return None
    promised = promised_hits / requests
    return LivePromise(
        requests=requests,
        rate=hits / requests,
        interval=wilson_interval(hits / requests, requests),
        promised=promised,
        is_broken=bool(binom.cdf(hits + cut_hits, requests + cut_hits, promised) < _LEVEL),
    )
