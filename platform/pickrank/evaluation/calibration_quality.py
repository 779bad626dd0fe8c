"""Whether a model's probabilities and shortlists are true."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.evaluation.ranking_metrics import PerList
from pickrank.model.ranking import Ranking
from pickrank.schema.results import AutomationRow, Metrics

ECE_BINS = 10
THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class CalibrationQuality:
    """What a ranking said of each of L lists, and what happened. Each field is (L,)."""

    confidence: PerList
    # Whether the first result was picked.
    correct: PerList
    pick_probability: PerList
    shortlist_size: PerList
    # Whether the shortlist held a pick.
    covered: PerList
    # How many lists each stands for. It is 1 unless position bias is corrected for.
    weight: PerList

    @classmethod
    def of(cls, ranking: Ranking, picked: NDArray[np.bool_], weights: PerList) -> Self:
        """Compares a ranking with its (C,) picks."""
        return cls(
            confidence=ranking.confidence,
            correct=first_is_picked(ranking, picked),
            pick_probability=np.bincount(ranking.list_of, ranking.probabilities * picked).astype(
                float
            ),
            shortlist_size=ranking.shortlist_sizes.astype(np.float64),
            covered=(ranking.pick_ranks(picked) < ranking.shortlist_sizes).astype(np.float64),
            weight=weights,
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def where(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "CalibrationQuality":
        return CalibrationQuality(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def losses(self) -> PerList:
        """(L,) the negative log-likelihood of each pick."""
        return -np.log(np.maximum(self.pick_probability, 1e-12))

    @property
    def ece(self) -> float:
        return expected_calibration_error(self.confidence, self.correct, self.weight)

    def mean(self, values: PerList | NDArray[np.bool_]) -> float:
        return float(np.average(values, weights=self.weight))

    def metrics(self) -> Metrics:
        return {
            "ece": self.ece,
            "nll": self.mean(self.losses),
            "coverage": self.mean(self.covered),
            "shortlist_size": self.mean(self.shortlist_size),
            "error_auroc": auroc(-self.confidence, 1 - self.correct, self.weight),
        }

    def automation(self) -> list[AutomationRow]:
        """Returns how much traffic could be answered without a person, and how well."""
        table: list[AutomationRow] = []
        for threshold in THRESHOLDS:
            answered = self.confidence >= threshold
            share = self.mean(answered)
            accuracy = self.mean(self.correct * answered) / share if share else None
            table.append({"confidence": threshold, "share": share, "accuracy": accuracy})
        return table


def first_is_picked(ranking: Ranking, picked: NDArray[np.bool_]) -> PerList:
    """Returns (L,) 1 where the first result was picked, and else 0.

    A tie for first place counts by its share of picks, so that the input order earns nothing.
    """
    is_first = ranking.scores == ranking.scores[ranking.firsts][ranking.list_of]
    return np.bincount(ranking.list_of, is_first & picked) / np.bincount(ranking.list_of, is_first)


def expected_calibration_error(
    confidence: PerList, correct: PerList, weights: PerList | None = None
) -> float:
    """Returns the weighted mean gap between confidence and accuracy, over bins of equal count."""
    weights = np.ones(len(confidence)) if weights is None else weights
    # Equal confidences share their gap, so that no bin depends on the order of the lists.
    _, level_of, counts = np.unique(confidence, return_inverse=True, return_counts=True)
    gaps = np.bincount(level_of, weights * (confidence - correct)) / counts
    bins = np.array_split(gaps.repeat(counts), ECE_BINS)
    return float(sum(abs(part.sum()) for part in bins) / weights.sum())


def auroc(scores: PerList, positive: PerList, weights: PerList | None = None) -> float | None:
    """Returns the chance that a positive outscores a negative, or None unless both occur."""
    weights = np.ones(len(scores)) if weights is None else weights
    level_of = np.unique(scores, return_inverse=True)[1]
    positives = np.bincount(level_of, weights * positive)
    negatives = np.bincount(level_of, weights * (1 - positive))
    if not positives.any() or not negatives.any():
        return None
    outscored = negatives.cumsum() - negatives / 2
    return float(positives @ outscored / (positives.sum() * negatives.sum()))
