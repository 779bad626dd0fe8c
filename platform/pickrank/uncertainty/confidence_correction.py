"""A small correction to the first result's probability, from what the softmax cannot see."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.nn.frozen_head import Singles
from pickrank.uncertainty.logistic import expit, logit
from pickrank.uncertainty.probabilities import SampledScores

Floats = NDArray[np.float64]

# What the correction reads of each list. Bundles store their weights in this order.
CONFIDENCE_FEATURES = (
    "margin_over_spread",
    "query_std",
    "distance_from_training",
    "top_score",
    "top_cosine",
)
# The widths of Gaussian priors, so that with few lists the correction stays near zero: on each
# standardised feature's weight, and on the shift and slope that undo what a temperature cannot.
_FEATURE_PRIOR, _SHAPE_PRIOR = 0.1, 0.3
_MIN_LISTS = 100
# A feature far outside what calibration saw counts as only this many standard deviations.
_MAX_DEVIATIONS = 3.0


def confidence_features(sampled: SampledScores, distances: Singles, top_cosines: Singles) -> Floats:
    """Returns the (L, 5) `CONFIDENCE_FEATURES` of lists with at least two candidates.

    distances: (L,) the queries' distances from the training queries.
    top_cosines: (L,) the cosine between each query and its first result.
    """
    scores, deviations = sampled.scores, sampled.deviations
    margins = scores[:, 0] - scores[:, 1]
    changes = deviations[:, 0] - deviations[:, 1]
    margin_spreads = np.sqrt(np.vecdot(changes, changes) / changes.shape[1])
    margin_over_spread = np.log1p(margins / (margin_spreads + 1e-6), dtype=np.float64)
    return np.array(
        [margin_over_spread, sampled.query_stds, distances, scores[:, 0], top_cosines]
    ).T


class ConfidenceModel(BaseModel):
    """A logistic regression on whether the first result is picked, with its log-odds as offset.

    It adds weights · [standardised features, 1, log-odds] to the first result's log-odds.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    centre: list[float]
    spread: list[float]
    weights: list[float]

    @classmethod
    def fit(cls, features: Floats, confidence: Floats, correct: Floats) -> Self | None:
        """Fits (L, k) features and (L,) confidences to (L,) outcomes. Too few lists give None."""
        if len(features) < _MIN_LISTS:
            return None
        centre = features.mean(axis=0)
        # The floor keeps a constant feature's rounding from being blown up.
        spread = np.maximum(features.std(axis=0), 1e-4 * np.abs(centre) + 1e-6)
        inputs = _inputs((features - centre) / spread, confidence)
        offset = logit(confidence.clip(1e-9, 1 - 1e-9))
        prior = np.array([_FEATURE_PRIOR] * len(centre) + [_SHAPE_PRIOR] * 2)

        def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
            log_odds = offset + inputs @ weights
            prior_gradient = weights / prior**2
            log_loss = np.logaddexp(0, log_odds).sum() - log_odds @ correct
            gradient = inputs.T @ (expit(log_odds) - correct)
            return log_loss + prior_gradient @ weights / 2, gradient + prior_gradient

        from scipy.optimize import minimize  # Slow to import, and serving does without.

        weights = minimize(loss_and_gradient, np.zeros(len(prior)), jac=True).x
        return cls(centre=centre.tolist(), spread=spread.tolist(), weights=weights.tolist())

    def correct(self, probabilities: Floats, features: Floats) -> Floats:
        """Returns (L, N) probabilities, best first, with each first one corrected.

        The others keep their proportions, and none of them passes the first.
        """
        inputs = _inputs((features - self.centre) / self.spread, probabilities[:, 0])
        first = probabilities[:, 0] * np.exp(inputs @ self.weights)
        corrected = probabilities.copy()
        corrected[:, 0] = np.maximum(first, probabilities[:, 1])
        normalised: Floats = corrected / corrected.sum(axis=1, keepdims=True)
        return normalised


def _inputs(standardised: Floats, confidence: Floats) -> Floats:
    """Returns the regression's (L, k + 2) inputs."""
    log_odds = logit(confidence.clip(0.02, 0.998))
    bounded = standardised.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
    return np.column_stack([bounded, np.ones(len(log_odds)), log_odds])
