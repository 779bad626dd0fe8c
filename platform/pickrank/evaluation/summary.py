"""Everything that `pickrank evaluate` says of a model on some lists."""

from typing import Any

from pickrank.data.lists import Lists
from pickrank.evaluation.ranking import means, ranking_quality
from pickrank.evaluation.uncertainty import Outcomes
from pickrank.scoring import Scorer


def summarise(scorer: Scorer, prepared: Lists, sampled: Lists | None = None) -> dict[str, Any]:
    """Uncertainty is measured on `sampled`, if given: it costs far more than ranking."""
    quality = ranking_quality(scorer, prepared)
    model, softmax = Outcomes.of(scorer, sampled or prepared)
    return {
        "lists": len(prepared),
        "model": means(quality.model) | model.metrics(),
        "base": means(quality.base),
        "base_ranker": scorer.bundle.manifest.base.name,
        "softmax": softmax.metrics(),
        "automation": model.automation(),
    }
