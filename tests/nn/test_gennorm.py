import numpy as np
import pytest
import torch
from scipy import stats

from pickrank.nn.gennorm import GenNorm


@pytest.fixture(params=[0.5, 1.0, 2.0, 4.0, 50.0])
def pair(request):
    """Ours and scipy's."""
    parameters = (torch.tensor([value]) for value in (0.3, 0.7, request.param))
    return GenNorm(*parameters), stats.gennorm(request.param, loc=0.3, scale=0.7)


def test_samples_follow_scipy(pair):
    ours, oracle = pair
    draws = ours.draw(20_000, torch.Generator().manual_seed(0))[:, 0].numpy()
    assert stats.kstest(draws, oracle.cdf).pvalue > 0.01


def test_likelihood_and_spread_equal_scipy(pair):
    ours, oracle = pair
    x = torch.linspace(-1, 1.5, 26)
    np.testing.assert_allclose(ours.nll(x), -oracle.logpdf(x), rtol=1e-4, atol=1e-5)
    assert float(ours.std) == pytest.approx(oracle.std(), rel=1e-5)


def test_the_gradient_is_finite_at_the_mode():
    parameters = [torch.tensor([value], requires_grad=True) for value in (0.0, 0.1, 0.75)]
    GenNorm(*parameters).nll(torch.zeros(1)).backward()
    assert all(parameter.grad.isfinite() for parameter in parameters)
