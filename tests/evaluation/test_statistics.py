import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from pickrank.evaluation.statistics import auroc, expected_calibration_error


def test_auroc_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    scores = rng.integers(0, 9, 200)
    positive = (rng.random(200) < 0.3).astype(float)
    assert auroc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))
    assert auroc(scores, np.zeros(200)) is None


def test_calibration_error_uses_bins_of_equal_count():
    confidence = np.linspace(0.5, 0.69, 20)
    correct = np.tile([1.0, 0.0], 10)
    mean_confidence = (0.5 + 0.69) / 2
    assert expected_calibration_error(confidence, correct) == pytest.approx(mean_confidence - 0.5)
    correct = np.repeat([0.0, 1.0], 10)
    gap_when_wrong = (0.5 + 0.59) / 2
    gap_when_right = 1 - (0.6 + 0.69) / 2
    expected = (gap_when_wrong + gap_when_right) / 2
    assert expected_calibration_error(confidence, correct) == pytest.approx(expected)


def test_a_weight_counts_as_that_many_copies():
    random = np.random.default_rng(0)
    confidence = random.random(200)
    weights = np.tile([1, 3], 100)
    correct = (random.random(200) < confidence - 0.3).astype(float)
    copies = confidence.repeat(weights), correct.repeat(weights)
    assert auroc(confidence, correct, weights) == pytest.approx(auroc(*copies))
    weighted = expected_calibration_error(confidence, correct, weights)
    assert weighted == pytest.approx(expected_calibration_error(*copies))
