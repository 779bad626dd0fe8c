"""A linear layer for a number of rows that changes at every step.

In bf16 on a CPU, torch takes milliseconds to build a kernel for each new shape, and packed lists
bring a new shape at almost every step. Padding the rows to a few sizes nearly halves an epoch.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_ROW_STEP = 64


def padded_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Returns `F.linear` of (M, K) inputs, an (N, K) weight and an (N,) bias, as (M, N)."""
    if not (inputs.is_cpu and torch.is_autocast_enabled("cpu")):
        return F.linear(inputs, weight, bias)
    missing = -len(inputs) % _ROW_STEP
    padded = F.pad(inputs.bfloat16(), (0, 0, 0, missing))
    # A copy, because autograd is slow to follow in-place changes to a view.
    return F.linear(padded, weight, bias)[: len(inputs)].clone()
