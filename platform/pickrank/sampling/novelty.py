"""Novelty: how unlike the training data a vector is, by the distance to its nearest neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

MAX_EXAMPLES = 4096
NEIGHBOURS = 3
# A query whose novelty is above this is novel. So is the rest of this share of familiar traffic.
NOVEL = 0.98
# Rounding differs with the batch. It must not decide whether a known vector is novel.
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class NoveltyIndex:
    """A nearest-neighbour detector of vectors that are unlike the training data.

    A raw distance is hard to judge, so it is reported as a quantile of held-out vectors' distances.

    Attributes:
        examples: (M, d) unit vectors from the training data.
        held_out: (H,) the sorted distances from held-out vectors to those examples.
    """

    examples: Tensor
    held_out: Tensor

    @classmethod
    def fit(cls, train: Tensor, held_out: Tensor) -> Self:
        """Builds the index from training vectors, (M, d), and held-out vectors, (H, d).

        The caller passes samples of at most `MAX_EXAMPLES` each.
        """
        distances = _distance(held_out, train)
        return cls(train, distances.sort().values)

    def __call__(self, vectors: Tensor) -> NDArray[np.float64]:
        """Returns the novelty, (B,), of (B, d) vectors, from 0 to 1.

        A vector's novelty is the share of held-out vectors that were nearer to the training data.
        """
        return self.share_nearer(self.distance(vectors).numpy())

    def distance(self, vectors: Tensor) -> Tensor:
        return _distance(vectors, self.examples)

    def share_nearer(self, distance: NDArray[np.float32]) -> NDArray[np.float64]:
        """Returns the share of held-out distances that are below each of (B,) distances, (B,)."""
        nearer = self.held_out.numpy().searchsorted(distance - _TOLERANCE)
        return nearer / max(self.held_out.shape[0], 1)


def _distance(vectors: Tensor, examples: Tensor) -> Tensor:
    """Returns the mean cosine distance, (B,), from (B, d) vectors to their nearest examples."""
    cosines = vectors @ examples.T
    neighbours = min(NEIGHBOURS, len(examples))
    nearest = cosines.topk(neighbours, dim=1).values
    return 1 - nearest.mean(dim=1)
