"""The registered versions, with how they do on live traffic."""

from pickrank.evaluation.off_policy import wilson_interval
from pickrank.feedback.live_quality import live_quality
from pickrank.feedback.store import FeedbackStore, StoreDownError
from pickrank.registry.versions import describe_versions
from pickrank.schema.results import ModelsResult
from pickrank.system.progress import log


def list_versions(name: str | None) -> ModelsResult:
    """Returns the versions of one model or of all, which `pickrank models` prints."""
    versions, store = describe_versions(name), FeedbackStore()
    try:
        counts = store.pick_counts() if versions and store.exists() else {}
        served = {model for model, _ in counts} & {row["name"] for row in versions}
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
