import numpy as np
import pytest
from scipy.special import softmax

from pickrank.calibration.probabilities import Probabilities

RANDOM = np.random.default_rng(0)
SCORES = -np.sort(RANDOM.normal(scale=5, size=(3000, 5)))
STARTS, COSINES = np.arange(0, SCORES.size, 5), np.zeros(len(SCORES))


def test_it_is_scipys_softmax():
    found = Probabilities(temperature=2)(SCORES.ravel(), STARTS, COSINES)
    np.testing.assert_allclose(found, softmax(SCORES / 2, axis=1).ravel())


def test_the_fitted_temperature_is_the_true_one():
    picks = (SCORES / 3 + np.random.default_rng(1).gumbel(size=SCORES.shape)).argmax(axis=1)
    picked = (np.arange(5) == picks[:, None]).ravel()
    fitted = Probabilities.fit(SCORES.ravel(), STARTS, COSINES, picked, usual_temperature=10)
    assert fitted.temperature == pytest.approx(3, rel=0.05)


def test_two_lists_that_were_ranked_right_claim_no_certainty():
    picked = np.arange(10) % 5 == 0
    fitted = Probabilities.fit(SCORES[:2].ravel(), STARTS[:2], COSINES[:2], picked, 10)
    assert np.median(fitted(SCORES.ravel(), STARTS, COSINES)[STARTS]) < 0.9


def test_with_several_picks_the_confidence_is_how_often_the_first_is_one():
    picked = np.random.default_rng(1).random(SCORES.shape) < 0.3 + 0.02 * SCORES
    picked[~picked.any(axis=1), 2], picked[picked.all(axis=1), 2] = True, False
    fitted = Probabilities.fit(SCORES.ravel(), STARTS, COSINES, picked.ravel(), 10)
    found = fitted(SCORES.ravel(), STARTS, COSINES).reshape(-1, 5)
    assert found[:, 0].mean() == pytest.approx(picked[:, 0].mean(), abs=0.01)
    assert (np.diff(found) <= 0).all()
    np.testing.assert_allclose(found.sum(axis=1), 1)
