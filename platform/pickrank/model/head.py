"""The residual head: a `PolicyHead` added to the base logit, run on packed lists."""

import torch
from torch import Tensor, nn

from pickrank.model.packed import ListBatch
from pickrank.model.policy import PolicyHead


class Standardiser(nn.Module):
    """Centres vectors, and scales them by one factor."""

    centre: Tensor
    scale: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(dim))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, vectors: Tensor) -> None:
        """After this, (M, d) `vectors` have mean 0, and a mean variance of 1."""
        self.centre.copy_(vectors.mean(dim=0))
        spread = (vectors - self.centre).square().mean().sqrt()
        # The floor is for vectors that are all the same.
        self.scale.copy_(1 / spread.clamp_min(0.05 / len(self.centre) ** 0.5))

    def forward(self, vectors: Tensor) -> Tensor:
        return torch.addcmul(-self.centre * self.scale, vectors, self.scale)


class ResidualHead(nn.Module):
    """score = base logit + policy([standardised query, standardised candidate, sim, base prob]).

    The last layer starts at zero, so a new head is exactly the base ranker.
    """

    def __init__(self, embedding_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.policy = PolicyHead(embedding_dim, hidden_dim)
        self.query_input = Standardiser(embedding_dim)
        self.item_input = Standardiser(embedding_dim)
        for parameter in self.policy.rank_mlp[-1].parameters():
            nn.init.zeros_(parameter)

    @property
    def layers(self) -> list[nn.Linear]:
        return [layer for layer in self.policy.rank_mlp if isinstance(layer, nn.Linear)]

    @property
    def is_base(self) -> bool:
        return not any(parameter.any() for parameter in self.policy.rank_mlp[-1].parameters())

    def forward(self, batch: ListBatch, masks: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Returns (C,) scores. masks: dropout factors for `batch.queries` and `batch.items`."""
        queries, items = self.query_input(batch.queries), self.item_input(batch.items)
        if masks:
            queries, items = queries.mul_(masks[0]), items.mul_(masks[1])
        first, second, last = self.layers
        dim = self.policy.embedding_dim
        # The first layer is split by its inputs, so that each query and item passes it once.
        for_query, for_item, for_features = first.weight.split([dim, dim, 2], dim=1)
        hidden = items @ for_item.T
        if batch.item_of is not None:
            hidden = hidden.index_select(0, batch.item_of)
        hidden = hidden.add_(
            torch.addmm(first.bias, queries, for_query.T).index_select(0, batch.list_of)
        )
        hidden = torch.addmm(hidden, torch.stack([batch.sims, batch.base_probs], 1), for_features.T)
        residual: Tensor = last(second(hidden.relu_()).relu_())
        return batch.base_logits + residual[:, 0]
