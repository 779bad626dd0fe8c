import pytest
import torch

import synthetic
from pickrank.schema.requests import RankOptions


def deviations(model, records, noise_scale, **options):
    """(L, S, N), for records of one length."""
    noisy = model.with_calibration(noise_scale=noise_scale, sampler="fast")
    (sampled,) = noisy.sample(model.featurise(synthetic.embedded(records)), RankOptions(**options))
    return torch.from_numpy(sampled.deviations).mT


def test_the_fast_sampler_has_the_exact_ones_covariance(model):
    records = synthetic.records(5, seed=3, lengths=(6, 7))
    all_fast = deviations(model, records, 0.02, samples=4096)
    all_exact = deviations(model, records, 0.02, samples=4096, exact=True)
    for fast, exact in zip(all_fast, all_exact, strict=True):
        assert (fast.T.cov() - exact.T.cov()).norm() < 0.15 * exact.T.cov().norm()


@pytest.mark.parametrize("exact", [False, True])
def test_candidates_share_the_querys_noise(model, exact):
    item = synthetic.ITEMS[0]
    record = {"query": synthetic.ITEMS[1], "candidates": [item, item + 0.01]}
    (drawn,) = deviations(model, [record], 0.1, samples=2048, exact=exact)
    assert 0.2 < drawn.T.corrcoef()[0, 1] < 0.9
