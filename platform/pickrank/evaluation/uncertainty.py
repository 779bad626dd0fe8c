"""Whether a model's probabilities and shortlists are true."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from pickrank.data.lists import Lists
from pickrank.messages import DEFAULT_COVERAGE, DEFAULT_SAMPLES
from pickrank.model.calibration import Probabilities, Shortlister
from pickrank.scoring import Scorer

ECE_BINS = 10
THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)

Column = NDArray[np.float64]


@dataclass(frozen=True)
class Outcomes:
    """What the default reply said of each of L lists, and what happened. Each is (L,)."""

    confidence: Column
    correct: Column
    pick_probability: Column
    shortlist_size: Column
    covered: Column

    @classmethod
    def of(cls, scorer: Scorer, prepared: Lists) -> tuple[Self, Self]:
        """For the model, and for a plain temperature-scaled softmax of the same scores."""
        bundle = scorer.bundle
        model, softmax = [], []
        for ranked, picked in scorer.judge_each(prepared):
            served = ranked.served_probabilities(DEFAULT_SAMPLES)
            model.append(_outcome(served, picked, ranked.ties_first, bundle.shortlister))
            plain = ranked.softmax_probabilities()
            softmax.append(_outcome(plain, picked, ranked.ties_first, bundle.softmax_shortlister))
        return cls(*np.array(model).T), cls(*np.array(softmax).T)

    def metrics(self) -> dict[str, float | None]:
        return {
            "ece": expected_calibration_error(self.confidence, self.correct),
            "nll": float(-np.log(np.maximum(self.pick_probability, 1e-12)).mean()),
            "coverage": float(self.covered.mean()),
            "shortlist_size": float(self.shortlist_size.mean()),
            "error_auroc": auroc(-self.confidence, 1 - self.correct),
        }

    def automation(self) -> list[dict[str, float | None]]:
        """Answering without a person from each confidence up: how much traffic, how well."""
        table: list[dict[str, float | None]] = []
        for threshold in THRESHOLDS:
            answered = self.confidence >= threshold
            accuracy = float(self.correct[answered].mean()) if answered.any() else None
            share = float(answered.mean())
            table.append({"confidence": threshold, "share": share, "accuracy": accuracy})
        return table


def _outcome(
    probabilities: Probabilities, picked: NDArray[np.bool_], ties: int, shortlister: Shortlister
) -> tuple[float, ...]:
    size, _ = shortlister.size(probabilities, DEFAULT_COVERAGE)
    # A tie for first place counts by its share of picks, so that the input order earns nothing.
    correct = picked[:ties].mean()
    return probabilities[0], correct, probabilities[picked].sum(), size, picked[:size].max()


def expected_calibration_error(confidence: Column, correct: Column) -> float:
    """The mean gap between confidence and accuracy, over bins of equal count."""
    # Equal confidences share their accuracy, so that no bin depends on the order of the lists.
    _, level_of, counts = np.unique(confidence, return_inverse=True, return_counts=True)
    gaps = confidence - (np.bincount(level_of, correct) / counts)[level_of]
    bins = np.array_split(gaps[np.argsort(confidence)], ECE_BINS)
    return float(sum(abs(part.sum()) for part in bins) / len(gaps))


def auroc(scores: Column, positive: Column) -> float | None:
    """The chance that a positive outscores a negative. None unless both occur."""
    positives, negatives = positive.sum(), (1 - positive).sum()
    if not positives or not negatives:
        return None
    return float(((rankdata(scores) - 0.5) @ positive - positives**2 / 2) / (positives * negatives))
