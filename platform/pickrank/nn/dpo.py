"""Pairwise DPO from a buffer of picks, for learning inside one process."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from pickrank.errors import InputError, TrainingError
from pickrank.nn.losses import PreferenceLoss
from pickrank.nn.pairs import Pairs
from pickrank.nn.policy import PolicyState


@dataclass
class PreferenceSample:
    """One list's preferences: candidate pos_indices[i] beat candidate neg_indices[i].

    pos_indices, neg_indices: (P,). reference_logits: (N,), the reference's scores for the list.
    """

    state: PolicyState
    pos_indices: Tensor
    neg_indices: Tensor
    reference_logits: Tensor


class DPOTrainer:
    """Collects preferences, and moves the policy towards them one optimiser step at a time."""

    def __init__(
        self,
        policy_head: nn.Module,
        reference_head: nn.Module,
        optimizer: torch.optim.Optimizer,
        device: torch.device | str,
        beta: float = 1.0,
        grad_clip: float | None = None,
    ) -> None:
        if reference_head is policy_head:
            raise InputError("the reference is the policy itself; pass copy.deepcopy(policy_head)")
        self.policy_head = policy_head.to(device)
        self.reference_head = reference_head.to(device).requires_grad_(False).eval()
        self.optimizer = optimizer
        self.device = device
        self.beta = beta
        self.grad_clip = grad_clip
        self.buffer: list[PreferenceSample] = []

    def store_preference(self, sample: PreferenceSample) -> None:
        if sample.pos_indices.shape != sample.neg_indices.shape:
            raise InputError("pos_indices and neg_indices differ in length; give one each a pair")
        self.buffer.append(sample)

    def update(self) -> dict[str, float]:
        """Takes one step on the mean loss of all buffered pairs, and empties the buffer."""
        samples = list(self.buffer)
        self.buffer.clear()
        pairs = sum(sample.pos_indices.numel() for sample in samples)
        report = {"buffer_size": len(samples), "pairs": pairs, "loss": 0.0, "grad_norm": 0.0}
        if not pairs:
            return report

        self.optimizer.zero_grad()
        loss = torch.cat([self._terms(sample) for sample in samples]).mean()
        torch.autograd.backward(loss)
        limit = torch.inf if self.grad_clip is None else self.grad_clip
        grad_norm = nn.utils.clip_grad_norm_(self.policy_head.parameters(), limit)
        if not (loss + grad_norm).isfinite():
            raise TrainingError("the loss is not finite, so no step was taken; check the samples")
        self.optimizer.step()
        return report | {"loss": loss.item(), "grad_norm": grad_norm.item()}

    @torch.no_grad()
    def refresh_reference(self) -> None:
        """Copies the policy into the reference, and rescores the samples that are waiting."""
        self.reference_head.load_state_dict(self.policy_head.state_dict())
        self.buffer[:] = [
            replace(sample, reference_logits=self.reference_head(sample.state.to(self.device)))
            for sample in self.buffer
        ]

    def _terms(self, sample: PreferenceSample) -> Tensor:
        scores = self.policy_head(sample.state.to(self.device))
        candidates = torch.arange(len(scores), device=self.device)
        winners = candidates[sample.pos_indices.to(self.device, torch.long).reshape(-1)]
        losers = candidates[sample.neg_indices.to(self.device, torch.long).reshape(-1)]
        pairs = Pairs(winners, losers, torch.arange(len(winners)), len(winners))
        reference = sample.reference_logits.detach().to(self.device)
        return PreferenceLoss("sigmoid", self.beta).terms(scores, reference, pairs)
