import torch

from common import sampled_scores
from pickrank.uncertainty.rank_intervals import rank_intervals


def test_rank_intervals_hold_the_ranks_that_the_probabilities_imply():
    sampled = sampled_scores(torch.tensor([[40.0, 20.0, 19.9, 0.0]]), torch.zeros(1, 256, 4))
    assert rank_intervals(sampled, 1, seed=0)[0].tolist() == [[1, 1], [2, 3], [2, 3], [4, 4]]
