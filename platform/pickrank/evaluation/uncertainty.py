"""Whether a model's probabilities and shortlists are true."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from pickrank.data.lists import Lists
from pickrank.messages import DEFAULT_COVERAGE, DEFAULT_SAMPLES
from pickrank.model.calibration import Probabilities, Shortlister
from pickrank.scoring import Scorer

ECE_BINS = 10
_MISTAKES = 10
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


class Mistake(NamedTuple):
    confidence: float
    query: str
    first: str
    picked: str


class Tally:
    """Gathers outcomes a shard at a time, for the model and for a plain softmax of its scores."""

    def __init__(self, scorer: Scorer, position_bias: float = 0) -> None:
        self._scorer = scorer
        self._position_bias = position_bias
        self._tables: list[NDArray[np.float64]] = []
        self.mistakes: list[Mistake] = []

    def add(self, prepared: Lists) -> None:
        bundle, lists = self._scorer.bundle, prepared.unbiased(self._position_bias)
        table = np.empty((len(lists), 2, len(fields(Outcomes))))
        for row, (ranked, picked) in enumerate(self._scorer.judge_each(lists)):
            served, plain = (
                ranked.served_probabilities(DEFAULT_SAMPLES),
                ranked.softmax_probabilities(),
            )
            table[row, 0] = _outcome(served, picked, ranked.ties_first, bundle.shortlister)
            table[row, 1] = _outcome(plain, picked, ranked.ties_first, bundle.softmax_shortlister)
            if not picked[0]:
                first, pick = lists.starts[row] + ranked.order[[0, int(picked.argmax())]]
                query = lists.queries.texts[lists.query_of[row]] or lists.query_ids[row]
                names = (
                    lists.items.texts[lists.item_of[at]] or lists.ids[at] for at in (first, pick)
                )
                mistake = Mistake(float(served[0]), query or "(no text)", *names)
                self.mistakes = sorted({*self.mistakes, mistake}, reverse=True)[:_MISTAKES]
        self._tables.append(table)

    def outcomes(self) -> tuple[Outcomes, Outcomes]:
        model, softmax = np.concatenate(self._tables).transpose(1, 2, 0)
        return Outcomes(*model), Outcomes(*softmax)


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
