import numpy as np
import pytest
import torch

from pickrank.sampling.volume import gramian_volume


@pytest.mark.parametrize("angle", [1.0, 1e-3, 1e-9])
def test_the_volume_of_nearly_parallel_vectors(angle):
    turn = torch.linalg.qr(torch.randn(5, 5, dtype=torch.float64)).Q
    vectors = torch.zeros(3, 5, dtype=torch.float64)
    vectors[0, 0] = 1
    vectors[1, 0] = np.cos(angle)
    vectors[1, 1] = np.sin(angle)
    vectors[2, 2] = 1
    assert float(gramian_volume(vectors @ turn)) == pytest.approx(np.sin(angle), rel=1e-5)


def test_the_volume_is_batched_and_equals_the_determinant():
    vectors = torch.nn.functional.normalize(torch.randn(7, 4, 6, dtype=torch.float64), dim=-1)
    torch.testing.assert_close(gramian_volume(vectors), (vectors @ vectors.mT).det().sqrt())
    assert not gramian_volume(vectors.mT).any()  # Six vectors in four dimensions.
