import numpy as np
import torch
from scipy.special import softmax

from common import sampled_scores


def test_probability_is_the_softmax_averaged_over_samples():
    scores = torch.tensor([3.0, 1.0, -2.0])
    deviations = torch.randn(64, 3)
    expected = softmax((scores + deviations).numpy() / 2, axis=1).mean(axis=0)
    (found,) = sampled_scores(scores[None], deviations[None]).probabilities(2)
    np.testing.assert_allclose(found, expected, 1e-5)
