"""The ranking heads: several narrow `PolicyHead`s that run as one network on packed lists."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn

from pickrank.nn.batch import Batch
from pickrank.nn.padded_linear import padded_linear
from pickrank.nn.policy import PolicyHead

# Adam moves each weight by about the learning rate a step, and w may need to reach 1 / beta.
BASE_GAIN_RATE = 200
SIGNAL_GAIN_RATE = 10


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


class Heads(nn.Module):
    """K networks that each score candidates, as a correction to the base ranker.

        score = w · base logit + v · signals + policy([query, candidate, signals])

    Head k never trains on the lists of fold k, so every list has a score from a head that has not
    seen it. A request gets their mean, and their disagreement says how far that may be off.

    w starts at 1, and v and the last layer at zero, so a new head is exactly the base ranker.
    DPO fits the difference from the reference, so without w the network would have to learn the
    base anew.
    """

    def __init__(self, count: int, embedding_dim: int, hidden_dim: int, signal_dim: int) -> None:
        super().__init__()
        # The first layer reads the query, the candidate and the signals, in that order.
        self.input_widths = [embedding_dim, embedding_dim, signal_dim]
        self.policies = nn.ModuleList(self._policy(hidden_dim) for _ in range(count))
        self.query_input = Standardiser(embedding_dim)
        self.item_input = Standardiser(embedding_dim)
        self.base_gains = nn.Parameter(torch.zeros(count))
        self.signal_gains = nn.Parameter(torch.zeros(count, signal_dim))

    def __len__(self) -> int:
        return len(self.policies)

    def layers(self, depth: int) -> list[nn.Linear]:
        """Returns each head's first, second or last linear layer."""
        return [policy.rank_mlp[2 * depth] for policy in self.policies]  # type: ignore[index, misc]

    def stacked(self, depth: int) -> tuple[Tensor, Tensor]:
        """Returns those layers' (K, outputs, inputs) weights and (K, outputs) biases."""
        layers = self.layers(depth)
        return torch.stack([x.weight for x in layers]), torch.stack([x.bias for x in layers])

    @property
    def linear_weights(self) -> Tensor:
        """(K, 1 + F) each head's w, and then its v."""
        w = 1 + BASE_GAIN_RATE * self.base_gains
        return torch.column_stack([w, SIGNAL_GAIN_RATE * self.signal_gains])

    @torch.no_grad()
    def set_linear_weights(self, weights: Tensor) -> None:
        self.base_gains.copy_((weights[:, 0] - 1) / BASE_GAIN_RATE)
        self.signal_gains.copy_(weights[:, 1:] / SIGNAL_GAIN_RATE)

    @property
    def has_trained(self) -> bool:
        """Whether an optimiser has moved the policies, which start by adding nothing."""
        return any(layer.weight.any() for layer in self.layers(2))

    @property
    def is_base(self) -> bool:
        """Whether they have learned nothing, so that their scores are the base's logits."""
        return not (self.has_trained or self.base_gains.any() or self.signal_gains.any())

    @torch.no_grad()
    def scaled(self, factor: float) -> Self:
        """Returns a copy whose every score is `factor` times as large, in the same order."""
        heads = deepcopy(self)
        heads.set_linear_weights(factor * self.linear_weights)
        for layer in heads.layers(2):
            layer.weight.mul_(factor)
            layer.bias.mul_(factor)
        return heads

    @torch.no_grad()
    def taken(self, numbers: Iterable[int]) -> Self:
        """Returns copies of those heads. The numbers wrap around, so one head can start five."""
        heads, sources = deepcopy(self), [k % len(self) for k in numbers]
        heads.policies = nn.ModuleList(deepcopy(self.policies[k]) for k in sources)
        heads.base_gains = nn.Parameter(self.base_gains[sources])
        heads.signal_gains = nn.Parameter(self.signal_gains[sources])
        return heads

    def forward(
        self, batch: Batch, query_mask: Tensor | None = None, signal_mask: Tensor | None = None
    ) -> Tensor:
        """Returns (C, K) scores. The masks are each list's dropout factors, (L, d) and (L, F)."""
        lower = self._first_layer(batch, query_mask, signal_mask)
        (second, second_bias), (last, last_bias) = self.stacked(1), self.stacked(2)
        # The rest is too narrow to gain from bf16, which would round the scores to three digits.
        with torch.autocast(lower.device.type, enabled=False):
            lower = lower.float().view(len(lower), *second_bias.shape).transpose(0, 1)
            upper = torch.baddbmm(second_bias[:, None], lower, second.mT).relu_()
            # A shift of every score changes no loss, so Adam would step on this bias's rounding.
            residual = (upper * last).sum(dim=2) + last_bias.detach()
            inputs = torch.column_stack([batch.base_logits.float(), batch.signals])
            return inputs @ self.linear_weights.T + residual.T

    def _first_layer(
        self, batch: Batch, query_mask: Tensor | None, signal_mask: Tensor | None
    ) -> Tensor:
        """Returns the (C, K × hidden) output of the first ReLU."""
        queries, items = self.query_input(batch.queries), self.item_input(batch.items)
        if query_mask is not None:
            queries = queries.mul_(query_mask)
        signals = batch.signals
        if signal_mask is not None:
            signals = signals * signal_mask.index_select(0, batch.list_of)
        weight, bias = (each.flatten(0, 1) for each in self.stacked(0))
        # The layer is split by its inputs, so that each query and item passes it once.
        for_query, for_item, for_signals = weight.split(self.input_widths, dim=1)
        lower = batch.per_candidate(padded_linear(items, for_item))
        lower.add_(padded_linear(queries, for_query, bias).index_select(0, batch.list_of))
        return lower.addmm_(signals.to(lower.dtype), for_signals.T.to(lower.dtype)).relu_()

    def _policy(self, hidden_dim: int) -> PolicyHead:
        policy = PolicyHead(self.input_widths[0], hidden_dim)
        policy.rank_mlp[0] = nn.Linear(sum(self.input_widths), hidden_dim)
        for parameter in policy.rank_mlp[-1].parameters():
            nn.init.zeros_(parameter)
        return policy
