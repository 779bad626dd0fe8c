"""Preference losses: direct preference optimisation (DPO) and its variants.

With policy scores s and reference scores r, a pair's margin is d = (s⁺ − s⁻) − (r⁺ − r⁻). That is
DPO's difference of log-probability ratios, because a list's normaliser cancels within a pair.

In the shapes, L lists hold C candidates in all, which form P pairs with W distinct winners.
"""

from dataclasses import dataclass
from typing import Literal, assert_never

from torch import Tensor
from torch.nn import functional as F

from pickrank.nn.batch import Batch
from pickrank.nn.packed import list_log_softmax, list_max, list_sum
from pickrank.nn.pairs import Pairs

LossName = Literal["listwise", "softmax", "sigmoid", "robust", "hinge", "ipo"]


@dataclass(frozen=True)
class PreferenceLoss:
    """A preference loss, chosen by name, which rewards scoring each winner above its losers.

    With d a pair's margin, L(x) = −log σ(x), b = beta and e = label_smoothing, the terms are:

    sigmoid   (1−e)·L(bd) + e·L(−bd)                 for each pair
    robust    ((1−e)·L(bd) − e·L(−bd)) / (1−2e)      for each pair
    hinge     max(0, 1 − bd)                         for each pair
    ipo       (d − 1/(2b))²                          for each pair
    listwise  log(1 + Σ exp(−bd))                    for each winner, over all that it beats
    softmax   listwise with b = 1 and no reference

    The pairwise losses come from these papers:

    sigmoid   Rafailov et al. (2023), "Direct Preference Optimization: Your Language Model is
              Secretly a Reward Model", where e = 0
    robust    Chowdhury, Kini and Natarajan (2024), "Provably Robust DPO: Aligning Language Models
              with Noisy Feedback"
    hinge     Liu et al. (2023), "Statistical Rejection Sampling Improves Preference Optimization"
    ipo       Azar et al. (2023), "A General Theoretical Paradigm to Understand Learning from Human
              Preferences"
    """

    name: LossName
    beta: float
    label_smoothing: float = 0.0

    def terms(
        self, scores: Tensor, reference: Tensor, pairs: Pairs, offsets: Tensor | None = None
    ) -> Tensor:
        """Computes the loss's terms, without summing them.

        The caller divides their sum by the count of terms over all workers. For K heads, the
        scores are (C, K), the other two are (C, 1) or (C, K), and each term has K columns.

        Args:
            scores: (C,) the policy's scores.
            reference: (C,) the reference's scores.
            pairs: Which candidates beat which.
            offsets: (C,) what is added to the log-odds of a pick, so that the scores need not
                explain it, such as the log of the chance that a position is looked at.

        Returns:
            (P,) one term for each pair, or (W,) one for each winner with "listwise" and "softmax".
        """
        gain = scores if self.name == "softmax" else scores - reference
        if offsets is not None:
            # The log-odds are scale × gain, so dividing here adds offsets to them unscaled.
            scale = 1 if self.name == "softmax" else self.beta
            gain = gain + offsets / scale
        margins = gain.index_select(0, pairs.winners) - gain.index_select(0, pairs.losers)
        beta, smoothing = self.beta, self.label_smoothing
        match self.name:
            case "softmax":
                return _listwise_terms(margins, pairs)
            case "listwise":
                return _listwise_terms(beta * margins, pairs)
            case "hinge":
                return (1 - beta * margins).relu()
            case "ipo":
                return (margins - 1 / (2 * beta)).square()
            case "sigmoid" | "robust":
                as_labelled = (1 - smoothing) * -F.logsigmoid(beta * margins)
                flipped = smoothing * -F.logsigmoid(-beta * margins)
                if self.name == "robust":
                    return (as_labelled - flipped) / (1 - 2 * smoothing)
                return as_labelled + flipped
            case _:
                assert_never(self.name)

    def winners(self, pairs: Pairs) -> Tensor:
        """Returns the winning candidate of each term."""
        if self.name not in ("listwise", "softmax"):
            return pairs.winners
        return pairs.winners.new_zeros(pairs.winner_count).scatter_(
            0, pairs.winner_of, pairs.winners
        )


def _listwise_terms(margins: Tensor, pairs: Pairs) -> Tensor:
    """Returns log(1 + Σ exp(−margin)) over each winner's pairs, (W,), from (P,) margins."""
    # This is a log-sum-exp of 0 and the negated margins. Shifting by the largest avoids overflow.
    shift = list_max(-margins.detach(), pairs.winner_of, pairs.winner_count).clamp_min(0)
    exponents = -margins - shift[pairs.winner_of]
    losers_sum = list_sum(exponents.exp(), pairs.winner_of, pairs.winner_count)
    shifted_one = (-shift).exp()
    return shift + (losers_sum + shifted_one).log()


def preference_statistics(
    scores: Tensor, reference: Tensor, batch: Batch, pairs: Pairs, beta: float
) -> dict[str, Tensor]:
    """Computes the statistics that training logs, from (C,) policy and reference scores.

    `rewards/*` and `logps/*` are as in the TRL library's DPO trainer, and are (P,) each. A reward
    is beta × log(policy / reference). `kl` is each list's KL(policy ‖ reference), (L,).
    """
    log_probs = list_log_softmax(scores, batch.list_of, len(batch))
    log_ratios = log_probs - list_log_softmax(reference, batch.list_of, len(batch))
    chosen = beta * log_ratios[pairs.winners]
    rejected = beta * log_ratios[pairs.losers]
    return {
        "rewards/chosen": chosen,
        "rewards/rejected": rejected,
        "rewards/margins": chosen - rejected,
        "rewards/accuracies": (chosen > rejected).float(),
        "logps/chosen": log_probs[pairs.winners],
        "logps/rejected": log_probs[pairs.losers],
        "kl": list_sum(log_probs.exp() * log_ratios, batch.list_of, len(batch)),
    }
