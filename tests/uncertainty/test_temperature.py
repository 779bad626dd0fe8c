import numpy as np
import pytest
import torch
from scipy.special import softmax

from common import sampled_scores
from pickrank.uncertainty.temperature import fit_temperature


def test_the_fitted_temperature_is_the_true_one():
    rng = np.random.default_rng(0)
    scores = -np.sort(rng.normal(scale=5, size=(1500, 5)))
    picks = [np.arange(5) == rng.choice(5, p=row) for row in softmax(scores / 3, axis=1)]
    sampled = sampled_scores(torch.tensor(scores), torch.zeros(1500, 1, 5))
    assert fit_temperature([sampled], np.concatenate(picks))[0] == pytest.approx(3, rel=0.1)
