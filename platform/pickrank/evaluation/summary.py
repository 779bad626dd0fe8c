"""Everything that `pickrank evaluate` says of a model on some lists."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.keys import is_among
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.position_bias import NO_BIAS, PositionBias
from pickrank.evaluation.calibration_quality import CalibrationQuality
from pickrank.evaluation.decision_quality import USUAL_TARGETS, DecisionQuality
from pickrank.evaluation.diagnosis import Diagnoser
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.evaluation.ranking_quality import RankingQuality
from pickrank.model.model import Model
from pickrank.model.ranking import Ranking
from pickrank.schema.results import DecisionRow, Metrics, QuerySlice, Summary

_MISTAKES = 10


class Mistake(NamedTuple):
    """A list whose first result was not picked, by its texts or else its ids."""

    confidence: float
    query: str
    first: str
    picked: str


@dataclass(frozen=True)
class Evaluation:
    """A model's measurements on some lists. Training, the gate and `evaluate` all use it."""

    model: Model
    bias: PositionBias
    quality: RankingQuality
    calibration: CalibrationQuality
    # The same for a plain softmax of the model's scores.
    softmax_calibration: CalibrationQuality
    decisions: DecisionQuality
    # The most confident ones.
    mistakes: list[Mistake]

    @classmethod
    def of(
        cls,
        model: Model,
        shards: Iterable[EmbeddedLists],
        bias: PositionBias = NO_BIAS,
        diagnoser: Diagnoser | None = None,
    ) -> Self:
        """Ranks lists as a request with the default options would. Some must offer a choice.

        Those with no pick count only for the decisions, and ties do not count.
        """
        qualities, served, plain, decisions = [], [], [], []
        mistakes: list[Mistake] = []
        for shard in shards:
            if model.manifest.recipe.no_pick and (empty := shard.where(shard.is_no_pick)):
                decisions.append(
                    DecisionQuality.of(empty, model.rank(model.featurise(empty)), bias)
                )
            if not (lists := shard.with_choice()):
                continue
            ranking = model.rank(batch := model.featurise(lists))
            quality = RankingQuality.of(lists, ranking, bias)
            if diagnoser:
                diagnoser.add(lists, batch, ranking, quality)
            qualities.append(quality)
            served.append(CalibrationQuality.of(ranking, lists.picked, quality.weights))
            softmax = model.plain_softmax(ranking)
            plain.append(CalibrationQuality.of(softmax, lists.picked, quality.weights))
            decisions.append(DecisionQuality.of(lists, ranking, bias))
            mistakes = sorted({*mistakes, *_mistakes(lists, ranking)}, reverse=True)[:_MISTAKES]
        return cls(
            model=model,
            bias=bias,
            quality=RankingQuality.joined(qualities),
            calibration=CalibrationQuality.joined(served),
            softmax_calibration=CalibrationQuality.joined(plain),
            decisions=DecisionQuality.joined(decisions),
            mistakes=mistakes,
        )

    @property
    def metrics(self) -> Metrics:
        """The model's own metrics, of its order and of its probabilities."""
        return {**self.quality.means(self.quality.model), **self.calibration.metrics()}

    @property
    def decision_rows(self) -> list[DecisionRow]:
        return [self.decisions.row(self.model, target) for target in USUAL_TARGETS]

    def summary(self) -> Summary:
        quality = self.quality
        gains = quality.model[NDCG] - quality.base[NDCG]
        by_query = None
        if len(trained_on := self.model.ledger.queries):
            is_seen = is_among(quality.keys.queries, trained_on)
            by_query = {"seen": self._slice(is_seen), "unseen": self._slice(~is_seen)}
        return Summary(
            lists=len(gains),
            weighted=self.bias.largest > 0,
            position_bias=self.bias.largest,
            model=self.metrics,
            base=quality.means(quality.base),
            base_ranker=("tuned " if self.model.manifest.tuned else "")
            + self.model.manifest.base.source,
            shown=quality.means(quality.shown),
            gain={
                "ndcg@10": quality.means({NDCG: gains})[NDCG],
                "interval": quality.interval(gains),
            },
            queries=by_query,
            softmax=self.softmax_calibration.metrics(),
            automation=self.calibration.automation(),
            decisions=self.decision_rows,
            no_pick=self.decisions.no_pick_quality(),
        )

    def _slice(self, rows: NDArray[np.bool_]) -> QuerySlice:
        if not rows.any():
            return QuerySlice(lists=0, model=None, base=None)
        quality = self.quality
        return QuerySlice(
            lists=int(rows.sum()),
            model={**quality.means(quality.model, rows), **self.calibration.where(rows).metrics()},
            base=quality.means(quality.base, rows),
        )


def _mistakes(lists: Lists, ranking: Ranking) -> Iterator[Mistake]:
    def name(candidate: int) -> str:
        return str(lists.items.texts[lists.item_of[candidate]] or lists.ids[candidate])

    pick_ranks, confidence = ranking.pick_ranks(lists.picked), ranking.confidence
    for row in np.flatnonzero(pick_ranks).tolist():
        query = lists.queries.texts[lists.query_of[row]] or lists.query_ids[row] or "(no text)"
        best_first = ranking.best_first(row)
        first, pick = best_first[0], best_first[pick_ranks[row]]
        yield Mistake(float(confidence[row]), query, name(first), name(pick))
