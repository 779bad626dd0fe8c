"""The statistics that evaluations share. Each takes (L,) columns."""

import numpy as np

from pickrank.data.hashing import Hashes
from pickrank.evaluation.ranking_metrics import PerList

ECE_BINS = 10
_RESAMPLES = 2_000
# More groups than this are pooled at random. That keeps them independent, and the work bounded.
_MAX_GROUPS = 2_000
# Fewer would shrink the interval towards a point, so their lists are resampled singly.
_MIN_GROUPS = 10


def mean_interval(values: PerList, weights: PerList, units: Hashes) -> list[float]:
    """Returns a 95% bootstrap interval for the weighted mean. A unit's lists are drawn together."""
    groups, group_of = np.unique(units, return_inverse=True)
    group_of = (group_of if len(groups) >= _MIN_GROUPS else np.arange(len(units))) % _MAX_GROUPS
    totals, sizes = np.bincount(group_of, values * weights), np.bincount(group_of, weights)
    drawn = np.random.default_rng(0).integers(len(totals), size=(_RESAMPLES, len(totals)))
    means = totals[drawn].sum(axis=1) / sizes[drawn].sum(axis=1)
    return [float(end) for end in np.quantile(means, [0.025, 0.975])]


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
