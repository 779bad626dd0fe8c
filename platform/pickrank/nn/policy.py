"""The ranking network, defined on one list. `head.py` runs the same weights on many at once."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass
class PolicyState:
    """One list to rank.

    z_img: (d,) the query vector. z_locs: (N, d) the candidate vectors.
    sims: (N,) their similarities to the query. base_probs: (N,) the base ranker's probabilities.
    """

    z_img: Tensor
    z_locs: Tensor
    sims: Tensor
    base_probs: Tensor

    def to(self, device: torch.device | str) -> "PolicyState":
        return PolicyState(
            self.z_img.to(device),
            self.z_locs.to(device),
            self.sims.to(device),
            self.base_probs.to(device),
        )


class PolicyHead(nn.Module):
    """A ReLU MLP that scores [query, candidate, similarity, base probability]."""

    def __init__(self, embedding_dim: int = 512, hidden_dim: int = 256) -> None:
        super().__init__()
        self.embedding_dim = embedding_dim
        self.hidden_dim = hidden_dim
        self.rank_mlp = nn.Sequential(
            nn.Linear(2 * embedding_dim + 2, hidden_dim),
            nn.ReLU(),
            nn.Linear(hidden_dim, hidden_dim),
            nn.ReLU(),
            nn.Linear(hidden_dim, 1),
        )

    def forward(self, state: PolicyState) -> Tensor:
        """Returns (N,) scores."""
        query = state.z_img.expand(len(state.z_locs), -1)
        features = [query, state.z_locs, state.sims[:, None], state.base_probs[:, None]]
        scores: Tensor = self.rank_mlp(torch.cat(features, dim=1))
        return scores[:, 0]
