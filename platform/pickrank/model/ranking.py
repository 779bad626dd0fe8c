"""`Ranking`: what a model says of a batch of lists, as arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.calibration.logistic import Floats
from pickrank.calibration.promise import NEVER
from pickrank.data.columns import Indices, Objects, is_none
from pickrank.nn.batch import Batch
from pickrank.sampling.novelty import NOVEL
from pickrank.system.cached import cached_property

# A request whose `no_pick` is above this is never answered.
LIKELY_NO_PICK = 0.5
_PER_LIST = "shortlist_sizes", "query_stds", "novelty", "no_pick", "kinds", "objections", "explored"


@dataclass(frozen=True)
class Ranking:
    """The ranking of L lists with C candidates in all.

    The candidates stay in the order of their batch, and `order` says which is best. The numbers
    that the options did not ask for are NaN or 0.
    """

    # (C,) each candidate's list.
    list_of: Indices
    # (C,) candidates' indices: each list's best first, and in the order given among equals.
    order: Indices
    # (C,) each, and (C, 2) for the intervals.
    base_logits: NDArray[np.float32]
    scores: NDArray[np.float32]
    relevance: Floats
    probabilities: Floats
    probability_intervals: Floats
    score_stds: Floats
    rank_intervals: Indices
    # (C, G) for the model's `causes`, or (C, 0) if they were not asked for.
    contributions: NDArray[np.float32]
    # (L,) each.
    shortlist_sizes: Indices
    query_stds: Floats
    novelty: Floats
    no_pick: Floats
    # Which promise each list falls under, and why it falls under none, or None.
    kinds: Indices
    objections: Objects
    # With `explore`, each list's `Explored`, whose arrays are in the order of `best_first`.
    explored: Objects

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
            probability_intervals=np.full((len(scores), 2), np.nan),
            score_stds=np.full(len(scores), np.nan),
            rank_intervals=np.zeros((len(scores), 2), np.int64),
            contributions=np.empty((len(scores), 0), np.float32),
            shortlist_sizes=np.zeros(lists, np.int64),
            query_stds=np.full(lists, np.nan),
            novelty=np.full(lists, np.nan),
            no_pick=np.full(lists, np.nan),
            kinds=np.zeros(lists, np.int64),
            objections=np.empty(lists, object),
            explored=np.empty(lists, object),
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
    def confidence(self) -> Floats:
        """(L,) the probability of each list's first result."""
        return self.probabilities[self.firsts]

    @property
    def chances(self) -> Floats:
        """(L,) the chance that the first result is picked, though perhaps none is."""
        # Rounded, so that a list is on the same side of a threshold in any batch.
        return np.asarray(self.confidence * (1 - np.nan_to_num(self.no_pick))).round(6)

    @cached_property
    def sureness(self) -> Floats:
        """(L,) those chances, or `NEVER` for a list that is not to be answered."""
        is_never = (self.novelty > NOVEL) | (self.no_pick > LIKELY_NO_PICK) | self.has_no_rival
        return np.where(is_never | ~is_none(self.objections), NEVER, self.chances)

    @property
    def has_no_rival(self) -> NDArray[np.bool_]:
        """(L,) whether the list has one candidate, whose probability is 1 however bad it is."""
        return np.asarray(np.bincount(self.list_of) == 1)

    @property
    def probability_before(self) -> Floats:
        """(C,) the sum of the probabilities of the candidates that are ranked before each."""
        ordered = self.probabilities[self.order]
        sums = ordered.cumsum() - ordered
        before = np.empty(len(ordered))
        before[self.order] = sums - sums[self.starts][self.list_of]
        return before

    def probability_before_pick(self, picked: NDArray[np.bool_]) -> Floats:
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

    def as_shown(self, row: int) -> Indices:
        """Returns them in the order of the reply, which differs only where a request explored."""
        explored = self.explored[row]
        return self.best_first(row)[explored.order if explored else slice(None)]

    def first_is_picked(self, picked: NDArray[np.bool_]) -> Floats:
        """Returns (L,) 1 where the first result was picked, and else 0.

        A tie for first place counts by its share of picks, so that the input order earns nothing.
        """
        is_first = self.scores == self.scores[self.firsts][self.list_of]
        return np.bincount(self.list_of, is_first & picked) / np.bincount(self.list_of, is_first)

    def pick_ranks(self, picked: NDArray[np.bool_]) -> Indices:
        """Returns the (L,) rank from 0 of each list's best pick. Each list must have one."""
        places = np.where(picked[self.order], np.arange(len(self.order)), len(self.order))
        ranks: Indices = np.minimum.reduceat(places, self.starts) - self.starts
        return ranks

    def conformity(self, picked: NDArray[np.bool_]) -> Floats:
        """Returns the (L,) highest threshold at which each list's shortlist holds a pick.

        The first result is always on the shortlist, so a pick there is held at any threshold.
        """
        thresholds = self.probabilities.copy()
        thresholds[self.firsts] = 1
        return np.maximum.reduceat(thresholds * picked, self.starts)
