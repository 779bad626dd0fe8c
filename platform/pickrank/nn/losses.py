"""Preference losses.

With policy scores s and reference scores r, a pair's margin is d = (s⁺ − s⁻) − (r⁺ − r⁻). That is
DPO's difference of log-probability ratios, because a list's normaliser cancels within a pair.
"""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor
from torch.nn import functional as F

from pickrank.nn.packed import ListBatch, list_log_softmax, list_max, list_sum
from pickrank.nn.pairs import Pairs

LossName = Literal["listwise", "softmax", "sigmoid", "robust", "hinge", "ipo"]


@dataclass(frozen=True)
class PreferenceLoss:
    """A loss by name. With L(x) = −log σ(x), b = beta and e = label_smoothing:

    sigmoid   (1−e)·L(bd) + e·L(−bd)                 for each pair
    robust    ((1−e)·L(bd) − e·L(−bd)) / (1−2e)      for each pair
    hinge     max(0, 1 − bd)                         for each pair
    ipo       (d − 1/(2b))²                          for each pair
    listwise  log(1 + Σ exp(−bd))                    for each winner, over all that it beats
    softmax   listwise with b = 1 and no reference
    """

    name: LossName
    beta: float
    label_smoothing: float = 0.0

    def terms(
        self, scores: Tensor, reference: Tensor, pairs: Pairs, log_seen: Tensor | None = None
    ) -> Tensor:
        """scores, reference: (C,). Returns one term a pair, or one a winner.

        log_seen: (C,), the log of each position's chance to be looked at. It joins the log-odds of
        a pick, so that the scores need not explain what the position does.

        The caller divides their sum by the count of terms over all workers.
        """
        gain = scores if self.name == "softmax" else scores - reference
        if log_seen is not None:
            gain = gain + log_seen / (1 if self.name == "softmax" else self.beta)
        margins = gain.index_select(0, pairs.winners) - gain.index_select(0, pairs.losers)
        beta, smoothing = self.beta, self.label_smoothing
        match self.name:
            case "softmax":
                return _contest_terms(margins, pairs)
            case "listwise":
                return _contest_terms(beta * margins, pairs)
            case "hinge":
                return (1 - beta * margins).relu()
            case "ipo":
                return (margins - 1 / (2 * beta)).square()
        as_labelled = (1 - smoothing) * -F.logsigmoid(beta * margins)
        flipped = smoothing * -F.logsigmoid(-beta * margins)
        if self.name == "robust":
            return (as_labelled - flipped) / (1 - 2 * smoothing)
        return as_labelled + flipped


def _contest_terms(margins: Tensor, pairs: Pairs) -> Tensor:
    shift = list_max(-margins.detach(), pairs.contest_of, pairs.contests).clamp_min(0)
    rivals = list_sum((-margins - shift[pairs.contest_of]).exp(), pairs.contest_of, pairs.contests)
    return shift + (rivals + (-shift).exp()).log()


def preference_statistics(
    scores: Tensor, reference: Tensor, batch: ListBatch, pairs: Pairs, beta: float
) -> dict[str, Tensor]:
    """TRL's metrics, (P,) each, and KL(policy ‖ reference), (L,). scores, reference: (C,)."""
    log_probs = list_log_softmax(scores, batch.list_of, len(batch))
    log_ratios = log_probs - list_log_softmax(reference, batch.list_of, len(batch))
    chosen, rejected = beta * log_ratios[pairs.winners], beta * log_ratios[pairs.losers]
    return {
        "rewards/chosen": chosen,
        "rewards/rejected": rejected,
        "rewards/margins": chosen - rejected,
        "rewards/accuracies": (chosen > rejected).float(),
        "logps/chosen": log_probs[pairs.winners],
        "logps/rejected": log_probs[pairs.losers],
        "kl": list_sum(log_probs.exp() * log_ratios, batch.list_of, len(batch)),
    }
