"""`Ranking`: what a model says of a batch of lists, as arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices
from pickrank.nn.batch import Batch
from pickrank.system.cached import cached_property
from pickrank.uncertainty.confidence_correction import CONFIDENCE_FEATURES
from pickrank.uncertainty.novelty import NOVEL
from pickrank.uncertainty.probabilities import Probabilities
from pickrank.uncertainty.promise import NEVER

# A request whose `no_pick` is above this is never answered.
LIKELY_NO_PICK = 0.5
_PER_LIST = "shortlist_sizes", "query_stds", "novelty", "no_pick", "confidence_features"


@dataclass(frozen=True)
class Ranking:
    """The ranking of L lists with C candidates in all.

    The candidates stay in the order of their batch, and `order` says which is best. If no samples
    were asked for, there are only scores, relevance and novelty. The other numbers are NaN or 0.
    """

    # (C,) each candidate's list.
    list_of: Indices
    # (C,) candidates' indices: each list's best first, and in the order given among equals.
    order: Indices
    # (C,) each, and (C, 2) for the intervals.
    base_logits: NDArray[np.float32]
    scores: NDArray[np.float32]
    relevance: Probabilities
    probabilities: Probabilities
    score_stds: NDArray[np.float64]
    rank_intervals: Indices
    # (C, G) for the model's `causes`, or (C, 0) if they were not asked for.
    contributions: NDArray[np.float32]
    # (L,) each.
    shortlist_sizes: Indices
    query_stds: NDArray[np.float64]
    novelty: NDArray[np.float64]
    no_pick: Probabilities
    # (L, 5) what the confidence model read. A list with no single best candidate has NaN.
    confidence_features: NDArray[np.float64]

    @classmethod
    def of_scores(cls, batch: Batch, scores: NDArray[np.float32]) -> Self:
        """Returns a ranking whose uncertainty is yet to be filled in."""
        list_of, lists = batch.list_of.numpy(), len(batch)
        return cls(
            list_of=list_of,
            order=np.lexsort((-scores, list_of)),
            base_logits=batch.base_logits.numpy(),
            scores=scores,
            relevance=np.full(len(scores), np.nan),
            probabilities=np.full(len(scores), np.nan),
            score_stds=np.full(len(scores), np.nan),
            rank_intervals=np.zeros((len(scores), 2), np.int64),
            contributions=np.empty((len(scores), 0), np.float32),
            shortlist_sizes=np.zeros(lists, np.int64),
            query_stds=np.full(lists, np.nan),
            novelty=np.full(lists, np.nan),
            no_pick=np.full(lists, np.nan),
            confidence_features=np.full((lists, len(CONFIDENCE_FEATURES)), np.nan),
        )

    def __len__(self) -> int:
        return len(self.shortlist_sizes)

    @cached_property
    def starts(self) -> Indices:
        """(L,) where each list's candidates begin."""
        return self.list_of.searchsorted(np.arange(len(self)))

    @property
    def firsts(self) -> Indices:
        """(L,) the index of each list's first result."""
        return self.order[self.starts]

    @property
    def confidence(self) -> Probabilities:
        """(L,) the probability of each list's first result."""
        return self.probabilities[self.firsts]

    @cached_property
    def sureness(self) -> Probabilities:
        """(L,) the chance that the first result is picked, or `NEVER` for one not to answer."""
        no_pick = np.nan_to_num(self.no_pick)
        # Rounded, so that a list is on the same side of a threshold in any batch.
        chances = (self.confidence * (1 - no_pick)).round(6)
        is_never = (self.novelty > NOVEL) | (no_pick > LIKELY_NO_PICK) | self.has_no_rival
        return np.where(is_never, NEVER, chances)

    @property
    def has_no_rival(self) -> NDArray[np.bool_]:
        """(L,) whether the list has one candidate, whose probability is 1 however bad it is."""
        return np.asarray(np.bincount(self.list_of) == 1)

    @property
    def probability_before(self) -> Probabilities:
        """(C,) the sum of the probabilities of the candidates that are ranked before each."""
        ordered = self.probabilities[self.order]
        sums = ordered.cumsum() - ordered
        before = np.empty(len(ordered))
        before[self.order] = sums - sums[self.starts][self.list_of]
        return before

    def probability_before_pick(self, picked: NDArray[np.bool_]) -> Probabilities:
        """Returns (L,) that sum for each list's best pick, or 1 if it has none."""
        return np.minimum.reduceat(np.where(picked, self.probability_before, 1), self.starts)

    def by_relevance(self) -> Self:
        """Returns it with each list's most relevant candidate first, and not its best-scored."""
        return replace(self, order=np.lexsort((-self.scores, -self.relevance, self.list_of)))

    def one(self, row: int) -> Self:
        """Returns the ranking of one of the lists."""
        start, count = self.starts[row], len(self.best_first(row))
        per_list, per_candidate = slice(row, row + 1), slice(start, start + count)
        own = {
            name: getattr(self, name)[per_list if name in _PER_LIST else per_candidate]
            for name in self.__dataclass_fields__
        }
        return type(self)(**own | {"list_of": own["list_of"] - row, "order": own["order"] - start})

    def best_first(self, row: int) -> Indices:
        """Returns the indices of one list's candidates, best first."""
        end = self.starts[row + 1] if row + 1 < len(self) else len(self.order)
        return self.order[self.starts[row] : end]

    def pick_ranks(self, picked: NDArray[np.bool_]) -> Indices:
        """Returns the (L,) rank from 0 of each list's best pick. Each list must have one."""
        places = np.where(picked[self.order], np.arange(len(self.order)), len(self.order))
        ranks: Indices = np.minimum.reduceat(places, self.starts) - self.starts
        return ranks

    def conformity(self, picked: NDArray[np.bool_]) -> Probabilities:
        """Returns the (L,) highest threshold at which each list's shortlist holds a pick.

        The first result is always on the shortlist, so a pick there is held at any threshold.
        """
        ranks = self.pick_ranks(picked)
        return np.where(ranks == 0, 1.0, self.probabilities[self.order[self.starts + ranks]])
