import json

import numpy as np
import pytest
import torch

from pickrank import (
    ProbabilisticAdapter,
)


def test_adapter_outputs():
    adapter = ProbabilisticAdapter(6, 8).eval()
    x = torch.randn(3, 6)
    mu, alpha, beta = adapter(x)
    hidden = adapter.backbone(x)
    torch.testing.assert_close(mu, x + adapter.mu_head(hidden))
    torch.testing.assert_close(alpha, adapter.alpha_head(hidden).exp().log1p() + 1e-6)
    torch.testing.assert_close(beta, adapter.beta_head(hidden).exp().log1p() + 1e-6)
    assert adapter.train().uncertainty(x[0].numpy()) == pytest.approx(alpha[0].mean().item())


@pytest.mark.parametrize(("shape", "expected"), [((6,), (7, 6)), ((3, 6), (3, 7, 6))])
def test_adapter_samples_unit_vectors_and_keeps_its_mode(shape, expected):
    adapter = ProbabilisticAdapter(6, 8)
    samples = adapter.sample(np.ones(shape), n_samples=7)
    assert samples.shape == expected
    np.testing.assert_allclose(np.linalg.norm(samples, axis=-1), 1, rtol=1e-5)
    assert adapter.training


@pytest.mark.parametrize("options", [{}, {"parametrisation": "std"}])
def test_adapter_is_saved_with_its_arguments(tmp_path, options):
    adapter = ProbabilisticAdapter(6, 8, 2, 0.3, **options).eval()
    x = torch.randn(6)
    adapter.save(tmp_path / "adapter.pt")
    arguments = {"input_dim": 6, "hidden_dim": 8, "num_layers": 2, "dropout": 0.3}
    assert json.loads((tmp_path / "adapter.json").read_text()) == arguments | options
    torch.testing.assert_close(ProbabilisticAdapter.load(tmp_path / "adapter.pt")(x), adapter(x))
