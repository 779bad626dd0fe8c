"""The Gramian volume: how far a few unit vectors are from being linearly dependent."""

import torch
from torch import Tensor


def gramian_volume(vectors: Tensor) -> Tensor:
    """√det(V Vᵀ) of (..., k, d) unit vectors: 0 when dependent, 1 when orthogonal. Returns (...).

    QR gives it as |∏ R_ii| without forming V Vᵀ, which would square the condition number.
    """
    count, dim = vectors.shape[-2:]
    if count > dim:
        return vectors.new_zeros(vectors.shape[:-2], dtype=torch.float64)
    triangle: Tensor = torch.linalg.qr(vectors.double().mT, mode="r").R
    return triangle.diagonal(dim1=-2, dim2=-1).abs().prod(-1).clamp_max(1)
