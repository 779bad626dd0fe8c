"""Everything that `pickrank evaluate` says of a model on some lists."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.lists import Lists
from pickrank.data.position_bias import NO_BIAS, PositionBias
from pickrank.evaluation.calibration_quality import Mistake, Outcomes, Tally
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.evaluation.ranking_quality import RankingQuality
from pickrank.model.scoring import Scorer


@dataclass(frozen=True)
class Evaluation:
    base_name: str
    quality: RankingQuality
    outcomes: Outcomes
    softmax_outcomes: Outcomes
    mistakes: list[Mistake]
    bias: PositionBias

    @classmethod
    def of(cls, scorer: Scorer, prepared: Iterable[Lists], bias: PositionBias = NO_BIAS) -> Self:
        """Training, the gate and `evaluate` all measure here, each on every list that it has."""
        tally = Tally(scorer, bias)

        def tallied() -> Iterator[Lists]:
            for lists in prepared:
                tally.add(lists)
                yield lists

        quality = RankingQuality.of(scorer, tallied(), bias)
        base_name = scorer.bundle.manifest.base.name
        return cls(base_name, quality, *tally.outcomes(), tally.mistakes, bias)

    def summary(self) -> dict[str, Any]:
        quality, is_seen = self.quality, self.quality.query_is_seen
        gains = quality.model[NDCG] - quality.base[NDCG]
        by_query = None
        if is_seen is not None:
            by_query = {"seen": self._slice(is_seen), "unseen": self._slice(~is_seen)}
        return {
            "lists": len(gains),
            "weighted": self.bias.largest > 0,
            "position_bias": self.bias.largest,
            "model": quality.means(quality.model) | self.outcomes.metrics(),
            "base": quality.means(quality.base),
            "base_ranker": self.base_name,
            "shown": quality.means(quality.shown),
            "gain": quality.means({NDCG: gains}) | {"interval": quality.interval(gains)},
            "queries": by_query,
            "softmax": self.softmax_outcomes.metrics(),
            "automation": self.outcomes.automation(),
        }

    def _slice(self, rows: NDArray[np.bool_]) -> dict[str, Any]:
        if not rows.any():
            return {"lists": 0, "model": None, "base": None}
        quality = self.quality
        return {
            "lists": int(rows.sum()),
            "model": quality.means(quality.model, rows) | self.outcomes.where(rows).metrics(),
            "base": quality.means(quality.base, rows),
        }
