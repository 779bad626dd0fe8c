import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from pickrank.calibration.logistic import Logistic


def test_with_many_rows_it_is_the_plain_fit_whatever_the_scales():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(20_000, 3))
    targets = random.random(len(inputs)) < expit(inputs @ [1, -2, 0.5] - 1)
    oracle = LogisticRegression(C=1e6).fit(inputs, targets).decision_function(inputs)
    moved = inputs * [1, 1000, 3] + [0, 5e6, -7]
    np.testing.assert_allclose(Logistic.fit(moved, targets, 1)(moved), oracle, atol=0.06)


def test_with_few_rows_it_does_not_fit_noise_or_claim_certainty():
    random = np.random.default_rng(0)
    noise = random.normal(size=(60, 30))
    fitted = Logistic.fit(noise, random.random(60) < 0.5, trusted=0)
    assert np.abs(fitted.weights).max() < 0.05
    separable = np.arange(10.0)[:, None]
    assert expit(Logistic.fit(separable, separable[:, 0] > 4, 1)(separable)).max() < 0.9999
