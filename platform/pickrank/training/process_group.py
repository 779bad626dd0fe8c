"""The processes that train together. Alone, every collective is a no-op."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class ProcessGroup:
    """This worker's device, and its rank among `size` workers."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def of_this_process(cls, device: torch.device) -> Self:
        if not dist.is_initialized():
            return cls(device)
        return cls(device, dist.get_rank(), dist.get_world_size())

    def sum_(self, values: Tensor) -> Tensor:
        """Replaces `values` by their sum over all workers."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def first_says(self, answer: bool) -> bool:
        """Returns the first worker's answer, for what all must do together when a clock says so."""
        says_yes = torch.tensor([float(answer and self.rank == 0)], device=self.device)
        return bool(self.sum_(says_yes).item())
