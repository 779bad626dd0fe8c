"""How unlike the training data a vector is."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

MAX_EXAMPLES = 4096
NEIGHBOURS = 3
# Rounding differs with the batch. It must not decide whether a known vector is novel.
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class NoveltyIndex:
    """examples: (M, d) training vectors. held_out: (H,) sorted distances of held-out vectors."""

    examples: Tensor
    held_out: Tensor

    @classmethod
    def fit(cls, train: Tensor, held_out: Tensor) -> Self:
        """train: (M, d) and held_out: (H, d), samples of at most `MAX_EXAMPLES` each."""
        return cls(train, _distance(held_out, train).sort().values)

    def __call__(self, vectors: Tensor) -> Tensor:
        """(B, d) → (B,), the share of held-out vectors that were more familiar."""
        return self.share_nearer(self.distance(vectors))

    def distance(self, vectors: Tensor) -> Tensor:
        return _distance(vectors, self.examples)

    def share_nearer(self, distance: Tensor) -> Tensor:
        nearer = torch.searchsorted(self.held_out, distance - _TOLERANCE)
        return nearer.double() / max(len(self.held_out), 1)


def _distance(vectors: Tensor, examples: Tensor) -> Tensor:
    """(B,) mean cosine distance to the nearest examples."""
    nearest = (vectors @ examples.T).topk(min(NEIGHBOURS, len(examples)), dim=1).values
    return 1 - nearest.mean(dim=1)
