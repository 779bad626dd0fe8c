"""Learning from one pick at a time, through `DPOTrainer`."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from pickrank.nn.batch import Batch
from pickrank.nn.dpo import DPOTrainer, PreferenceSample
from pickrank.nn.heads import Heads
from pickrank.nn.pairs import make_pairs

LEARNING_RATE = 3e-4


class _MeanOfHeads(nn.Module):
    def __init__(self, heads: Heads) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, one_list: Batch) -> Tensor:
        return self.heads.forward(one_list).mean(dim=1)


class OnlineLearner:
    """Moves a copy of the heads towards each pick. As in training, DPO's reference is the base."""

    def __init__(self, heads: Heads, beta: float) -> None:
        self._policy = _MeanOfHeads(deepcopy(heads)).requires_grad_()
        # One pick says too little of the base's weight, which moves fast, to be trusted with it.
        self._policy.heads.base_gains.requires_grad_(False)
        optimizer = torch.optim.AdamW(self._policy.parameters(), LEARNING_RATE, weight_decay=0)
        # Each sample brings the base's logits, so the trainer needs no reference head.
        self._trainer = DPOTrainer(self._policy, nn.Identity(), optimizer, "cpu", beta, grad_clip=1)

    @torch.enable_grad()
    def learn(self, one_list: Batch, labels: Tensor) -> dict[str, float]:
        """Takes one step on a list and its (N,) labels, and returns the trainer's report."""
        pairs = make_pairs(labels, one_list.list_of, 1, "unpicked")
        reference = one_list.base_logits
        # A trainer only moves a state to its device and hands it to the head.
        sample = PreferenceSample(one_list, pairs.winners, pairs.losers, reference)  # type: ignore[arg-type]
        self._trainer.store_preference(sample)
        return self._trainer.update()

    def snapshot(self) -> Heads:
        """Returns a copy of the heads, which other threads can use while learning goes on."""
        self._policy.zero_grad()
        return deepcopy(self._policy.heads).requires_grad_(False)
