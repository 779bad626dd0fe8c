import numpy as np
import pytest
from scipy.special import expit

from pickrank.uncertainty.confidence_correction import ConfidenceModel


def test_the_confidence_model_finds_the_feature_that_matters():
    rng = np.random.default_rng(0)
    features, odds = rng.normal(size=(5000, 5)), rng.normal(size=5000)
    correct = rng.random(5000) < expit(odds - 0.8 * features[:, 2])
    fitted = ConfidenceModel.fit(features, expit(odds), correct.astype(float))
    assert fitted.weights == pytest.approx([0, 0, -0.8, 0, 0, 0, 0], abs=0.15)
    two_lists = np.array([[0, 0, -1, 0, 0], [0, 0, 1e9, 0, 0]])
    trusted, doubted = fitted.correct(np.array([[0.6, 0.3, 0.1]] * 2), two_lists)
    assert trusted[0] > 0.7
    # The first falls no lower than the second, and then all are scaled to sum to 1.
    assert doubted == pytest.approx(np.array([0.3, 0.3, 0.1]) / (0.3 + 0.3 + 0.1))
