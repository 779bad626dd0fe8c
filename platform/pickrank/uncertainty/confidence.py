"""A small correction to the first result's probability, from signs that the softmax cannot see."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from scipy.optimize import minimize
from scipy.special import expit, logit

Column = NDArray[np.float64]

# Gaussian priors, so that with few lists the correction stays near zero: on each standardised
# sign's weight, and on the shift and the slope, which undo what one temperature cannot.
_SIGN_PRIOR, _SHAPE_PRIOR = 0.1, 0.3
_MIN_LISTS = 100
# A sign far outside what calibration saw counts as only this many standard deviations.
_REACH = 3.0


class Signs(NamedTuple):
    """Of one list."""

    margin_over_spread: float
    query_std: float
    distance_from_training: float
    top_score: float
    top_similarity: float


class ConfidenceModel(BaseModel):
    """Adds weights · [standardised signs, 1, log-odds] to the log-odds of the first result."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    centre: list[float]
    spread: list[float]
    weights: list[float]

    @classmethod
    def fit(cls, signs: Column, confidence: Column, correct: Column) -> Self | None:
        """signs: (L, k). confidence, correct: (L,). None if the lists are too few."""
        if len(signs) < _MIN_LISTS:
            return None
        centre = signs.mean(axis=0)
        # The floor keeps a constant sign's rounding from being blown up into a signal.
        spread = np.maximum(signs.std(axis=0), 1e-4 * np.abs(centre) + 1e-6)
        inputs = _inputs((signs - centre) / spread, confidence)
        offset = logit(confidence.clip(1e-9, 1 - 1e-9))
        prior = np.array([_SIGN_PRIOR] * len(centre) + [_SHAPE_PRIOR] * 2)

        def loss_and_gradient(weights: Column) -> tuple[float, Column]:
            odds, pull = offset + inputs @ weights, weights / prior**2
            loss = np.logaddexp(0, odds).sum() - odds @ correct + pull @ weights / 2
            return loss, inputs.T @ (expit(odds) - correct) + pull

        weights = minimize(loss_and_gradient, np.zeros(len(prior)), jac=True).x
        return cls(centre=centre.tolist(), spread=spread.tolist(), weights=weights.tolist())

    def correct(self, probabilities: Column, signs: Signs) -> Column:
        """(N,) best first, N ≥ 2. The others keep their proportions, and none passes the first."""
        (inputs,) = _inputs((np.array([signs]) - self.centre) / self.spread, probabilities[:1])
        first = max(probabilities[0] * np.exp(inputs @ self.weights), probabilities[1])
        corrected: Column = np.append(first, probabilities[1:]) / (first + probabilities[1:].sum())
        return corrected


def _inputs(standardised: Column, confidence: Column) -> Column:
    """(L, k) and (L,) → (L, k + 2)."""
    odds = logit(confidence.clip(0.02, 0.998))
    return np.column_stack([standardised.clip(-_REACH, _REACH), np.ones(len(odds)), odds])
