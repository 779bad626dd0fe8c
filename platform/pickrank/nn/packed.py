"""Arithmetic on lists of uneven length, packed end to end with no padding.

L lists hold C candidates in all. `list_of`, (C,), gives each candidate's list, in rising order.
"""

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Queues a copy from pinned memory, so that the host gathers the next batch meanwhile."""
    if torch.device(device).type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


def list_sum(values: Tensor, list_of: Tensor, lists: int) -> Tensor:
    """Returns the (L, ...) sums of (C, ...) values."""
    return values.new_zeros(lists, *values.shape[1:]).index_add_(0, list_of, values)


def list_max(values: Tensor, list_of: Tensor, lists: int) -> Tensor:
    """Returns the (L, ...) maxima of (C, ...) values."""
    index = list_of.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    maxima = values.new_zeros(lists, *values.shape[1:])
    return maxima.scatter_reduce_(0, index, values, "amax", include_self=False)


def list_log_softmax(scores: Tensor, list_of: Tensor, lists: int) -> Tensor:
    """Returns the (C,) log-softmax of (C,) scores within each list."""
    shifted = scores - list_max(scores.detach(), list_of, lists)[list_of]
    return shifted - list_sum(shifted.exp(), list_of, lists).log().index_select(0, list_of)


def list_starts(lengths: Tensor) -> Tensor:
    """Returns where each list begins, given their (L,) lengths."""
    return lengths.cumsum(0) - lengths


def spans(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Joins the ranges [start, start + length). Returns their members, and the range of each."""
    span_of = torch.repeat_interleave(lengths)
    shift = starts - list_starts(lengths)
    return torch.arange(len(span_of)) + shift[span_of], span_of
