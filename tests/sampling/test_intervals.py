import numpy as np
from scipy.special import expit
from scipy.stats import norm, rankdata

from pickrank.sampling.intervals import drawn_ranks, probability_intervals, rank_intervals

NOISE = np.random.default_rng(0).normal(size=(1, 4, 4000)).astype(np.float32)


def test_the_ranks_are_scipys_and_their_intervals_hold_those_that_occur():
    scores = np.float32([[40, 20, 19.9, 0]])
    ranks = drawn_ranks(scores[..., None] + NOISE)
    np.testing.assert_array_equal(ranks, rankdata(-scores[..., None] - NOISE, "ordinal", axis=1))
    assert rank_intervals(ranks, scores)[0].tolist() == [[1, 1], [2, 3], [2, 3], [4, 4]]


def test_a_pairs_interval_is_that_of_its_log_odds():
    found = probability_intervals(np.array([[0.5, 0.5]]), NOISE[:, :2])
    np.testing.assert_allclose(found[0, 0], expit(norm(0, 2**0.5).interval(0.9)), atol=0.01)
