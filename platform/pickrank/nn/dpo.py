"""Direct preference optimisation (DPO) on a buffer of picks, for learning inside one process."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from pickrank.errors import InputError, TrainingError
from pickrank.nn.losses import PreferenceLoss
from pickrank.nn.pairs import Pairs
from pickrank.nn.policy import PolicyState


@dataclass
class PreferenceSample:
    """One list with its preference pairs, as a training example for `DPOTrainer`.

    Pair i says that candidate `pos_indices[i]` was preferred to candidate `neg_indices[i]`.

    Args:
        state: The query and its N candidates.
        pos_indices: (P,) the index of each pair's winner.
        neg_indices: (P,) the index of each pair's loser.
        reference_logits: (N,) the reference model's scores for the candidates.

    Example:
        Candidate 2 was picked, so it beats candidates 0 and 1.

        >>> import torch
        >>> from pickrank import PolicyState, PreferenceSample
        >>> query, candidates = torch.tensor([1.0, 0.0, 0.0]), torch.eye(3)
        >>> sims = candidates @ query
        >>> sample = PreferenceSample(
        ...     state=PolicyState(query, candidates, sims, sims.softmax(0)),
        ...     pos_indices=torch.tensor([2, 2]),
        ...     neg_indices=torch.tensor([0, 1]),
        ...     reference_logits=sims,
        ... )
        >>> list(zip(sample.pos_indices.tolist(), sample.neg_indices.tolist()))
        [(2, 0), (2, 1)]
    """

    state: PolicyState
    pos_indices: Tensor
    neg_indices: Tensor
    reference_logits: Tensor


class DPOTrainer:
    """Trains a policy by DPO: it collects preferences, and takes one optimiser step per `update`.

    A pair's loss is −log σ(beta · d), where d is the winner's lead over the loser in the policy's
    scores, less its lead in the reference's. The method is from Rafailov et al. (2023), "Direct
    Preference Optimization: Your Language Model is Secretly a Reward Model".

    Args:
        policy_head: The network to train, such as a `PolicyHead`. It maps a `PolicyState` to (N,)
            scores.
        reference_head: A separate network of the same form, usually a deep copy of the policy. The
            trainer freezes it and puts it in eval mode.
        optimizer: An optimiser over the policy's parameters.
        device: The device to train on. Both networks are moved there.
        beta: The smaller it is, the further the policy may move from the reference.
        grad_clip: The norm to which the gradient is clipped, or None for no clipping.

    Raises:
        InputError: If the reference is the policy itself, and not a copy.

    Example:
        The policy starts equal to its reference, so the first loss is −log σ(0) = log 2.

        >>> import copy
        >>> import torch
        >>> from pickrank import DPOTrainer, PolicyHead, PolicyState, PreferenceSample
        >>> policy = PolicyHead(embedding_dim=2, hidden_dim=8)
        >>> reference = copy.deepcopy(policy)
        >>> optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
        >>> trainer = DPOTrainer(policy, reference, optimizer, device="cpu")
        >>> query, candidates = torch.tensor([1.0, 0.0]), torch.eye(2)
        >>> sims = candidates @ query
        >>> state = PolicyState(query, candidates, sims, sims.softmax(0))
        >>> winners, losers = torch.tensor([1]), torch.tensor([0])
        >>> trainer.store_preference(PreferenceSample(state, winners, losers, reference(state)))
        >>> report = trainer.update()
        >>> report["pairs"], round(report["loss"], 4)
        (1, 0.6931)
    """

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
        """Adds a sample to the buffer, where it waits for the next `update`.

        Args:
            sample: One list with its preference pairs.

        Raises:
            InputError: If the sample's `pos_indices` and `neg_indices` differ in shape.
        """
        if sample.pos_indices.shape != sample.neg_indices.shape:
            raise InputError("pos_indices and neg_indices differ in length; give one each a pair")
        self.buffer.append(sample)

    def update(self) -> dict[str, float]:
        """Takes one optimiser step on the mean loss of all buffered pairs, and empties the buffer.

        Returns:
            A dict of `buffer_size` (the number of samples), `pairs` (the number of pairs), `loss`
            (before the step) and `grad_norm` (before clipping). With no pairs, no step is taken,
            and the last two are 0.

        Raises:
            TrainingError: If the loss or the gradient is not finite. No step is taken, but the
                buffer is still emptied.
        """
        samples = list(self.buffer)
        self.buffer.clear()
        pairs = sum(sample.pos_indices.numel() for sample in samples)
        report = {"buffer_size": len(samples), "pairs": pairs, "loss": 0.0, "grad_norm": 0.0}
        if not pairs:
            return report

        self.optimizer.zero_grad()
        terms = [self._terms(sample) for sample in samples]
        loss = torch.cat(terms).mean()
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
        rescored = []
        for sample in self.buffer:
            logits = self.reference_head(sample.state.to(self.device))
            rescored.append(replace(sample, reference_logits=logits))
        self.buffer[:] = rescored

    def _terms(self, sample: PreferenceSample) -> Tensor:
        """Returns the DPO loss of each of the sample's pairs, (P,)."""
        scores = self.policy_head(sample.state.to(self.device))
        # Indexing a range resolves negative indices, which the loss's `index_select` refuses.
        candidates = torch.arange(len(scores), device=self.device)
        winners = candidates[sample.pos_indices.to(self.device, torch.long).reshape(-1)]
        losers = candidates[sample.neg_indices.to(self.device, torch.long).reshape(-1)]
        # The sigmoid loss ignores the grouping by winner, so each pair is a group of its own.
        pairs = Pairs(winners, losers, torch.arange(len(winners)), len(winners))
        reference = sample.reference_logits.detach().to(self.device)
        return PreferenceLoss("sigmoid", self.beta).terms(scores, reference, pairs)
