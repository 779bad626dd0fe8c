import pytest
import torch

from pickrank.sampling.novelty import NoveltyIndex


def test_novelty_is_uniform_on_familiar_vectors_and_high_on_others():
    def near(axis, count):
        return torch.nn.functional.normalize(torch.eye(16)[axis] + torch.randn(count, 16) / 8)

    novelty = NoveltyIndex.fit(near(0, 500), near(0, 500))
    assert (novelty(near(0, 500)) > 0.8).mean() == pytest.approx(0.2, abs=0.07)
    assert novelty(near(1, 50)).min() > 0.99
