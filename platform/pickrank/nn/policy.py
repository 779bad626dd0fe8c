"""The ranking network, defined on one list. `heads.py` runs the same weights on many at once."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass
class PolicyState:
    """One list to rank: a query and its N candidates, as the input of a `PolicyHead`.

    Args:
        z_img: (d,) the query's vector.
        z_locs: (N, d) the candidates' vectors.
        sims: (N,) each candidate's similarity to the query.
        base_probs: (N,) the probability that the base ranker gives each candidate.

    Example:
        >>> import torch
        >>> from pickrank import PolicyState
        >>> query = torch.tensor([1.0, 0.0])
        >>> candidates = torch.tensor([[1.0, 0.0], [0.0, 1.0]])
        >>> sims = candidates @ query
        >>> state = PolicyState(query, candidates, sims, base_probs=sims.softmax(0))
        >>> state.base_probs
        tensor([0.7311, 0.2689])
    """

    z_img: Tensor
    z_locs: Tensor
    sims: Tensor
    base_probs: Tensor

    def to(self, device: torch.device | str) -> "PolicyState":
        """Moves the list to a device.

        Args:
            device: The device for all four tensors.

        Returns:
            A new state on that device. This one stays as it is.
        """
        return PolicyState(
            self.z_img.to(device),
            self.z_locs.to(device),
            self.sims.to(device),
            self.base_probs.to(device),
        )


class PolicyHead(nn.Module):
    """The policy network: a ReLU MLP that gives each candidate of a list a score.

    Its input for a candidate joins the query's vector, the candidate's vector, their similarity
    and the base ranker's probability. The softmax of a list's scores is the policy, that is, the
    probability that each candidate is picked.

    Args:
        embedding_dim: The size d of the query's vector and of each candidate's.
        hidden_dim: The width of the two hidden layers.

    Example:
        >>> import torch
        >>> from pickrank import PolicyHead, PolicyState
        >>> query, candidates = torch.tensor([1.0, 0.0, 0.0, 0.0]), torch.eye(3, 4)
        >>> sims = candidates @ query
        >>> head = PolicyHead(embedding_dim=4, hidden_dim=8)
        >>> scores = head(PolicyState(query, candidates, sims, sims.softmax(0)))
        >>> scores.shape  # one score for each candidate
        torch.Size([3])
    """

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
        """Scores the candidates of one list.

        Args:
            state: The query and its N candidates, on the head's device.

        Returns:
            (N,) scores, as logits. A higher score ranks earlier.
        """
        query = state.z_img.expand(len(state.z_locs), -1)
        features = [query, state.z_locs, state.sims[:, None], state.base_probs[:, None]]
        scores: Tensor = self.rank_mlp(torch.cat(features, dim=1))
        return scores[:, 0]
