"""The registered versions, with how they do on live traffic."""

import sqlalchemy as sql

from pickrank.calibration.wilson import wilson_interval
from pickrank.feedback.live_quality import live_quality
from pickrank.feedback.store import FeedbackStore, StoreDownError
from pickrank.feedback.tables import impressions
from pickrank.registry.names import CHALLENGER, CHAMPION
from pickrank.registry.versions import describe_versions
from pickrank.schema.results import ModelsResult, VersionRow
from pickrank.system.progress import log

# A version is in service a little before its first impression and after its last: by up to this
# many times the mean gap between its impressions.
_GAPS = 5


def list_versions(name: str | None) -> ModelsResult:
    """Returns the versions of one model or of all, which `pickrank models` prints."""
    versions, store = describe_versions(name), FeedbackStore()
    try:
        counts = store.pick_counts() if versions and store.exists() else {}
        served = {model for model, _ in counts} & {row["name"] for row in versions}
        for model in served:
            counts |= _in_the_trial(store, model, versions)
        recent = {model: live_quality(store, model) for model in served}
    except StoreDownError as error:
        log.warning(f"Live figures are left out: {error}")
        counts, recent = {}, {}
    for row in versions:
        row["recent"] = recent.get(row["name"], {}).get(row["version"])
        shown, picked = counts.get((row["name"], row["version"]), (0, 0))
        if shown:
            rate = picked / shown
            row["live"] = {
                "impressions": shown,
                "pick_rate": rate,
                "interval": wilson_interval(rate, shown),
            }
    return {"versions": versions}


def _in_the_trial(
    store: FeedbackStore, model: str, versions: list[VersionRow]
) -> dict[tuple[str, str], tuple[int, int]]:
    """Counts a challenger and its champion over the time in which both served.

    Pick rates drift, so the champion's earlier weeks would decide the comparison.
    """
    of_model = [row for row in versions if row["name"] == model]
    holders = {alias: row["version"] for row in of_model for alias in row["aliases"]}
    if not {CHAMPION, CHALLENGER} <= holders.keys():
        return {}
    pair, at = (holders[CHAMPION], holders[CHALLENGER]), impressions.c.shown_at
    is_of_pair = (impressions.c.model == model) & impressions.c.version.in_(pair)
    spans = sql.select(sql.func.min(at), sql.func.max(at), sql.func.count()).where(is_of_pair)
    with store.transaction() as connection:
        rows = connection.execute(spans.group_by(impressions.c.version)).all()
    if len(rows) < 2:
        return {}
    since = max(first - _GAPS * (last - first) / count for first, last, count in rows)
    until = min(last + _GAPS * (last - first) / count for first, last, count in rows)
    counts = store.pick_counts(is_of_pair, at.between(since, until))
    # Two versions that never served side by side keep their own rates.
    return counts if len(counts) == 2 else {}
