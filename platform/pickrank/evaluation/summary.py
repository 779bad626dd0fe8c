"""Everything that `pickrank evaluate` says of a model on some lists."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from pickrank.data.lists import Lists
from pickrank.evaluation.metrics import NDCG
from pickrank.evaluation.ranking import RankingQuality
from pickrank.evaluation.uncertainty import Mistake, Outcomes, Tally
from pickrank.scoring import Scorer


@dataclass(frozen=True)
class Evaluation:
    base_name: str
    quality: RankingQuality
    outcomes: Outcomes
    softmax_outcomes: Outcomes
    mistakes: list[Mistake]

    @classmethod
    def of(
        cls,
        scorer: Scorer,
        prepared: Iterable[Lists],
        sampled: Lists | None = None,
        position_bias: float = 0,
    ) -> Self:
        """Uncertainty is measured on `sampled`, if given: it costs far more than ranking."""
        tally = Tally(scorer, position_bias)

        def tallied() -> Iterator[Lists]:
            for lists in prepared:
                tally.add(lists)
                yield lists

        if sampled:
            tally.add(sampled)
        quality = RankingQuality.of(scorer, prepared if sampled else tallied(), position_bias)
        return cls(scorer.bundle.manifest.base.name, quality, *tally.outcomes(), tally.mistakes)

    def summary(self) -> dict[str, Any]:
        quality = self.quality
        gains = quality.model[NDCG] - quality.base[NDCG]
        return {
            "lists": len(gains),
            "model": quality.means(quality.model) | self.outcomes.metrics(),
            "base": quality.means(quality.base),
            "base_ranker": self.base_name,
            "gain": quality.means({NDCG: gains}) | {"interval": quality.interval(gains)},
            "softmax": self.softmax_outcomes.metrics(),
            "automation": self.outcomes.automation(),
        }
