"""The Gramian volume: how far a few unit vectors are from being linearly dependent."""

import torch
from torch import Tensor


def gramian_volume(vectors: Tensor) -> Tensor:
    """Returns the volume of the parallelotope that k unit vectors span, √det(V Vᵀ).

    It is 0 when the vectors are linearly dependent, and 1 when they are orthogonal. As a measure
    of how well embeddings agree, it is from Cicchetti et al. (2024), "Gramian Multimodal
    Representation Learning and Alignment".

    Args:
        vectors: (..., k, d) unit vectors, the rows of V.

    Returns:
        (...) volumes, in float64.
    """
    count, dim = vectors.shape[-2:]
    if count > dim:
        return vectors.new_zeros(vectors.shape[:-2], dtype=torch.float64)
    # With Vᵀ = QR, the volume is |∏ R_ii|. Forming V Vᵀ would square the condition number.
    triangle: Tensor = torch.linalg.qr(vectors.double().mT, mode="r").R
    heights = triangle.diagonal(dim1=-2, dim2=-1).abs()
    return heights.prod(-1).clamp_max(1)
