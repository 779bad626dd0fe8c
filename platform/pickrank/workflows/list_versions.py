"""The registered versions, with how they do on live traffic."""

from typing import Any

from pickrank.evaluation.off_policy import wilson_interval
from pickrank.feedback.store import FeedbackStore, StoreDownError
from pickrank.registry.versions import describe_versions
from pickrank.system.progress import log


def models(name: str | None) -> dict[str, Any]:
    versions, store = describe_versions(name), FeedbackStore()
    try:
        counts = store.pick_counts() if versions and store.exists() else {}
    except StoreDownError as error:
        log.warning(f"Live pick rates are left out: {error}")
        counts = {}
    for row in versions:
        shown, picked = counts.get((row["name"], row["version"]), (0, 0))
        row["live"] = None
        if shown:
            rate = picked / shown
            row["live"] = {
                "impressions": shown,
                "pick_rate": rate,
                "interval": wilson_interval(rate, shown),
            }
    return {"versions": versions}
