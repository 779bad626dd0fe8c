"""How much a model would answer at a promised precision, and whether it knows when nothing fits."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.hashing import Hashes
from pickrank.data.keys import ListKeys
from pickrank.data.lists import Lists
from pickrank.data.position_bias import PositionBias
from pickrank.data.splits import Splitter
from pickrank.evaluation.calibration_quality import (
    auroc,
    expected_calibration_error,
    first_is_picked,
)
from pickrank.evaluation.off_policy import wilson_interval
from pickrank.evaluation.ranking_metrics import PerList
from pickrank.model.decisions import least_sureness, why_nothing_is_answered
from pickrank.model.model import Model
from pickrank.model.ranking import Ranking
from pickrank.schema.results import DecisionRow, NoPickQuality
from pickrank.uncertainty.promise import design_effect

USUAL_TARGETS = (0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class DecisionQuality:
    """What decides on each of L lists, with or without a pick, and what happened. All are (L,)."""

    sureness: PerList
    correct: PerList
    no_pick: PerList
    is_no_pick: NDArray[np.bool_]
    # How many lists each stands for, where position bias is corrected for.
    weights: PerList
    # Lists of one user share a key.
    users: Hashes

    @classmethod
    def of(cls, lists: Lists, ranking: Ranking, bias: PositionBias) -> Self:
        correct, weights = first_is_picked(ranking, lists.picked), bias.weights(lists)
        users = Splitter().units(ListKeys.of_all([lists]))
        return cls(ranking.sureness, correct, ranking.no_pick, lists.is_no_pick, weights, users)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def answered(self, model: Model, target: float) -> NDArray[np.bool_]:
        return self.sureness >= least_sureness(model, target)

    def row(self, model: Model, target: float) -> DecisionRow:
        answered = self.answered(model, target)
        share, share_interval = self._rate(answered, np.ones_like(answered))
        precision, interval = self._rate(self.correct, answered) if share else (None, None)
        return DecisionRow(
            target=target,
            answered=share,
            answered_interval=share_interval,
            precision=precision,
            precision_interval=interval,
            note=why_nothing_is_answered(model, target),
        )

    def no_pick_quality(self) -> NoPickQuality | None:
        """Returns None unless the model gives `no_pick`, and some list has no pick."""
        if np.isnan(self.no_pick).any() or not self.is_no_pick.any():
            return None
        outcomes = self.is_no_pick.astype(np.float64)
        return NoPickQuality(
            lists=int(outcomes.sum()),
            share=float(outcomes.mean()),
            auroc=auroc(self.no_pick, outcomes),
            ece=expected_calibration_error(self.no_pick, outcomes),
        )

    def _rate(
        self, values: PerList | NDArray[np.bool_], rows: NDArray[np.bool_]
    ) -> tuple[float, list[float]]:
        """Returns the mean of those rows, and its 95% interval on as many independent lists."""
        # The weights only say which picks went unseen. They do not make no-picks any rarer.
        of_picks = self.weights / self.weights[~self.is_no_pick].mean()
        weights = np.where(self.is_no_pick, 1, of_picks)[rows]
        rate = float(np.average(values[rows], weights=weights))
        likeness = design_effect(weights * (values[rows] - rate), self.users[rows])
        effective = weights.sum() ** 2 / (weights @ weights) / max(likeness, 1)
        return rate, wilson_interval(rate, effective)
