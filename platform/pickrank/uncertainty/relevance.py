"""Relevance: the chance that a candidate is wanted, judged without the others of its list.

The head's scores only compare the candidates of one list, and their level means nothing. So
relevance has a model of its own, whose inputs do not depend on the other candidates.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.uncertainty.logistic import Floats, Logistic, expit
from pickrank.uncertainty.novelty import NOVEL

# The most weight that the base gets for a novel query. The rest keeps what was learned in play.
_BASE_SHARE = 0.9
# The base's level and the cosine, which are the first two columns of `Alone.columns`.
_BASE_COLUMNS = 2


@dataclass(frozen=True)
class Alone:
    """What is known of each of C candidates without the others.

    Attributes:
        columns: (C, 1 + F) the base's level, and the signals, with 0 for those that compare.
        scores: (C,) the head's score on those.
        novelty: (C,) the novelty of the candidate's query.
    """

    columns: Floats
    scores: Floats
    novelty: Floats


class RelevanceModel(BaseModel):
    """Three logistic regressions on whether a candidate was picked."""

    model_config = ConfigDict(frozen=True)

    # It is fitted on the training lists, whose signals never hold their own picks.
    by_signals: Logistic
    # Adds to those log-odds, from them and the head's score. The head knows its training lists too
    # well, so this is fitted on held-out ones.
    by_head: Logistic = Logistic(weights=(0, 0), intercept=0)
    # For novel queries, of which training says little. None if the model has no base.
    by_base: Logistic | None = None

    @classmethod
    def fit(cls, train: Alone, picked: NDArray[np.bool_], has_base: bool) -> Self:
        base_columns = train.columns[:, :_BASE_COLUMNS]
        return cls(
            by_signals=Logistic.fit(train.columns, picked, trusted=1),
            by_base=Logistic.fit(base_columns, picked, trusted=1) if has_base else None,
        )

    def with_head(self, held_out: Alone, picked: NDArray[np.bool_]) -> Self:
        """Returns it with `by_head` fitted on lists that the head was not trained on."""
        log_odds = self.by_signals(held_out.columns)
        inputs = np.column_stack([log_odds, held_out.scores])
        return self.model_copy(update={"by_head": Logistic.fit(inputs, picked, 0, log_odds)})

    def __call__(self, alone: Alone) -> Floats:
        """Returns the (C,) relevance."""
        log_odds = self.by_signals(alone.columns)
        learned = expit(log_odds + self.by_head(np.column_stack([log_odds, alone.scores])))
        if not self.by_base or alone.novelty.max() <= NOVEL:
            return learned
        share = _BASE_SHARE * ((alone.novelty - NOVEL) / (1 - NOVEL)).clip(0)
        of_base = expit(self.by_base(alone.columns[:, :_BASE_COLUMNS]))
        return np.asarray((1 - share) * learned + share * of_base)
