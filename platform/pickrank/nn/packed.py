"""Lists of uneven length, packed end to end with no padding.

L lists hold C candidates in all. `list_of`, (C,), gives each candidate's list, in rising order.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class ListBatch:
    """What the head needs to score L lists.

    queries: (L, d). items: (U, d), the distinct candidate vectors. item_of: (C,) rows of `items`,
    or None when `items` has one row for each candidate. The rest are (C,).
    """

    queries: Tensor
    items: Tensor
    item_of: Tensor | None
    list_of: Tensor
    sims: Tensor
    base_logits: Tensor
    base_probs: Tensor

    def __len__(self) -> int:
        return len(self.queries)

    def to(self, device: torch.device) -> Self:
        tensors = {field.name: getattr(self, field.name) for field in fields(self)}
        moved = {k: to_device(v, device) for k, v in tensors.items() if v is not None}
        return replace(self, **moved)


def to_device(tensor: Tensor, device: torch.device | str) -> Tensor:
    """From pinned memory the copy is queued, so the host gathers the next batch meanwhile."""
    return (
        tensor
        if torch.device(device).type == "cpu"
        else tensor.pin_memory().to(device, non_blocking=True)
    )


def list_sum(values: Tensor, list_of: Tensor, lists: int) -> Tensor:
    """(C,) → (L,)."""
    return values.new_zeros(lists).index_add(0, list_of, values)


def list_max(values: Tensor, list_of: Tensor, lists: int) -> Tensor:
    """(C,) → (L,)."""
    return values.new_zeros(lists).scatter_reduce(0, list_of, values, "amax", include_self=False)


def list_log_softmax(scores: Tensor, list_of: Tensor, lists: int) -> Tensor:
    """(C,) → (C,), normalised within each list."""
    shifted = scores - list_max(scores.detach(), list_of, lists)[list_of]
    return shifted - list_sum(shifted.exp(), list_of, lists).log().index_select(0, list_of)


def list_starts(lengths: Tensor) -> Tensor:
    """(L,) lengths → (L,) where each list begins."""
    return lengths.cumsum(0) - lengths


def spans(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Joins the ranges [start, start + length). Returns their members, and the range of each."""
    span_of = torch.repeat_interleave(lengths)
    shift = starts - list_starts(lengths)
    return torch.arange(len(span_of)) + shift[span_of], span_of
