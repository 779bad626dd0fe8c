"""Whether a model's probabilities and shortlists are true."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pickrank.data.lists import Lists
from pickrank.data.position_bias import NO_BIAS, PositionBias
from pickrank.model.scoring import Scorer
from pickrank.schema.requests import DEFAULT_COVERAGE, DEFAULT_SAMPLES
from pickrank.uncertainty.calibration import Probabilities, Shortlister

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
    # How many lists each stands for. It is 1 unless position bias is corrected for.
    weight: Column

    def where(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "Outcomes":
        return Outcomes(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def losses(self) -> Column:
        """(L,) the negative log-likelihood of each pick."""
        return -np.log(np.maximum(self.pick_probability, 1e-12))

    @property
    def ece(self) -> float:
        return expected_calibration_error(self.confidence, self.correct, self.weight)

    def mean(self, values: NDArray[np.float64] | NDArray[np.bool_]) -> float:
        return float(np.average(values, weights=self.weight))

    def metrics(self) -> dict[str, float | None]:
        return {
            "ece": self.ece,
            "nll": self.mean(self.losses),
            "coverage": self.mean(self.covered),
            "shortlist_size": self.mean(self.shortlist_size),
            "error_auroc": auroc(-self.confidence, 1 - self.correct, self.weight),
        }

    def automation(self) -> list[dict[str, float | None]]:
        """Answering without a person from each confidence up: how much traffic, how well."""
        table: list[dict[str, float | None]] = []
        for threshold in THRESHOLDS:
            answered = self.confidence >= threshold
            share = self.mean(answered)
            accuracy = self.mean(self.correct * answered) / share if share else None
            table.append({"confidence": threshold, "share": share, "accuracy": accuracy})
        return table


class Mistake(NamedTuple):
    confidence: float
    query: str
    first: str
    picked: str


class Tally:
    """Gathers outcomes a shard at a time, for the model and for a plain softmax of its scores."""

    def __init__(self, scorer: Scorer, bias: PositionBias = NO_BIAS) -> None:
        self._scorer = scorer
        self._bias = bias
        self._tables: list[NDArray[np.float64]] = []
        self.mistakes: list[Mistake] = []

    def add(self, lists: Lists) -> None:
        """`lists` are prepared."""
        bundle = self._scorer.bundle
        table = np.empty((len(lists), 2, len(fields(Outcomes))))
        table[:, :, -1] = self._bias.weights(lists)[:, None]
        for row, (ranked, picked) in enumerate(self._scorer.judge_each(lists)):
            served, plain = (
                ranked.served_probabilities(DEFAULT_SAMPLES),
                ranked.softmax_probabilities(),
            )
            table[row, 0, :-1] = _outcome(served, picked, ranked.ties_first, bundle.shortlister)
            table[row, 1, :-1] = _outcome(
                plain, picked, ranked.ties_first, bundle.softmax_shortlister
            )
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


def expected_calibration_error(
    confidence: Column, correct: Column, weights: Column | None = None
) -> float:
    """The weighted mean gap between confidence and accuracy, over bins of equal count."""
    weights = np.ones(len(confidence)) if weights is None else weights
    # Equal confidences share their gap, so that no bin depends on the order of the lists.
    _, level_of, counts = np.unique(confidence, return_inverse=True, return_counts=True)
    gaps = np.bincount(level_of, weights * (confidence - correct)) / counts
    bins = np.array_split(gaps.repeat(counts), ECE_BINS)
    return float(sum(abs(part.sum()) for part in bins) / weights.sum())


def auroc(scores: Column, positive: Column, weights: Column | None = None) -> float | None:
    """The chance that a positive outscores a negative. None unless both occur."""
    weights = np.ones(len(scores)) if weights is None else weights
    level_of = np.unique(scores, return_inverse=True)[1]
    positives = np.bincount(level_of, weights * positive)
    negatives = np.bincount(level_of, weights * (1 - positive))
    if not positives.any() or not negatives.any():
        return None
    outscored = negatives.cumsum() - negatives / 2
    return float(positives @ outscored / (positives.sum() * negatives.sum()))
