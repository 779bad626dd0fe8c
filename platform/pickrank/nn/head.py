"""The residual head: a `PolicyHead` added to the base logit, run on packed lists."""

from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pickrank.nn.batch import Batch
from pickrank.nn.padded_linear import padded_linear
from pickrank.nn.policy import PolicyHead

# Adam moves each weight by about the learning rate a step, and w may need to reach 1 / beta.
BASE_GAIN_RATE = 200
SIGNAL_GAIN_RATE = 10
# The similarity and the base's probability.
_BASIC_COLUMNS = 2


class Standardiser(nn.Module):
    """Centres vectors, and scales them by one factor."""

    centre: Tensor
    scale: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(dim))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, vectors: Tensor) -> None:
        """Sets the centre and scale that give (M, d) vectors mean 0 and a mean variance of 1."""
        self.centre.copy_(vectors.mean(dim=0))
        spread = (vectors - self.centre).square().mean().sqrt()
        # The floor is for vectors that are all the same.
        self.scale.copy_(1 / spread.clamp_min(0.05 / len(self.centre) ** 0.5))

    def forward(self, vectors: Tensor) -> Tensor:
        return torch.addcmul(-self.centre * self.scale, vectors, self.scale)


class ResidualHead(nn.Module):
    """The network that scores candidates, as a correction to the base ranker.

        score = w · base logit + v · signals + policy([query, candidate, signals])

    The two vectors are standardised first. A head with only the basic signals has no v.

    w starts at 1, and v and the last layer at zero, so a new head is exactly the base ranker.
    DPO fits the difference from the reference, so without w the network would have to learn the
    base anew.
    """

    def __init__(self, embedding_dim: int, hidden_dim: int, signal_dim: int) -> None:
        super().__init__()
        self.policy = PolicyHead(embedding_dim, hidden_dim)
        # The first layer reads the query, the candidate and the signals, in that order.
        self.input_widths = [embedding_dim, embedding_dim, signal_dim]
        if self.layers[0].in_features != sum(self.input_widths):
            self.policy.rank_mlp[0] = nn.Linear(sum(self.input_widths), hidden_dim)
        self.query_input = Standardiser(embedding_dim)
        self.item_input = Standardiser(embedding_dim)
        self.base_gain = nn.Parameter(torch.zeros(()))
        self.signal_gains = (
            nn.Parameter(torch.zeros(signal_dim)) if signal_dim > _BASIC_COLUMNS else None
        )
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    @property
    def layers(self) -> list[nn.Linear]:
        return [layer for layer in self.policy.rank_mlp if isinstance(layer, nn.Linear)]

    @property
    def base_weight(self) -> Tensor:
        return 1 + BASE_GAIN_RATE * self.base_gain

    @property
    def is_base(self) -> bool:
        """Whether the head has learned nothing, so that its scores are the base's logits."""
        has_logit = self.signal_gains is not None and self.signal_gains.any()
        return self.is_linear and not self.base_gain and not has_logit

    @property
    def is_linear(self) -> bool:
        """Whether its network has learned nothing, so that only w and v count."""
        return not any(weights.any() for weights in self.layers[-1].parameters())

    @torch.no_grad()
    def set_linear_weights(self, base_weight: float, signal_weights: Tensor) -> None:
        """Sets w, and the (F,) v."""
        assert self.signal_gains is not None
        self.base_gain.fill_((base_weight - 1) / BASE_GAIN_RATE)
        self.signal_gains.copy_(signal_weights / SIGNAL_GAIN_RATE)

    @torch.no_grad()
    def scaled(self, factor: float) -> Self:
        """Returns a copy whose every score is `factor` times as large, in the same order."""
        head = deepcopy(self)
        head.base_gain.copy_((factor * self.base_weight - 1) / BASE_GAIN_RATE)
        for parameter in (*head.layers[-1].parameters(), head.signal_gains):
            if parameter is not None:
                parameter.mul_(factor)
        return head

    def forward(
        self, batch: Batch, query_mask: Tensor | None = None, signal_mask: Tensor | None = None
    ) -> Tensor:
        """Returns (C,) scores. The masks are each list's dropout factors, (L, d) and (L, F)."""
        last = self.layers[-1]
        hidden = self._hidden(batch, query_mask, signal_mask)
        # A shift of every score changes no loss, so Adam would step on this bias's rounding.
        residual = F.linear(hidden, last.weight, last.bias.detach())
        scores = batch.base_logits * self.base_weight + residual[:, 0]
        if self.signal_gains is None:
            return scores
        # Not a matmul, which mixed precision would round to three digits.
        return scores + SIGNAL_GAIN_RATE * (batch.signals * self.signal_gains).sum(dim=1)

    def _hidden(
        self, batch: Batch, query_mask: Tensor | None, signal_mask: Tensor | None
    ) -> Tensor:
        """Returns the (C, hidden) output of the second ReLU."""
        queries, items = self.query_input(batch.queries), self.item_input(batch.items)
        if query_mask is not None:
            queries = queries.mul_(query_mask)
        signals = batch.signals
        if signal_mask is not None:
            signals = signals * signal_mask.index_select(0, batch.list_of)
        first, second, _ = self.layers
        # The first layer is split by its inputs, so that each query and item passes it once.
        for_query, for_item, for_signals = first.weight.split(self.input_widths, dim=1)
        lower = batch.per_candidate(padded_linear(items, for_item))
        lower.add_(padded_linear(queries, for_query, first.bias).index_select(0, batch.list_of))
        lower.addmm_(signals.to(lower.dtype), for_signals.T.to(lower.dtype))
        return padded_linear(lower.relu_(), second.weight, second.bias).relu_()
