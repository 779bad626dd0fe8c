"""From scores to the chance that each candidate is the one picked."""

import math
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from pickrank.calibration.logistic import Floats, Logistic, logit
from pickrank.data.columns import Indices

# With fewer lists, a fit of the confidence would add more noise than it removes.
_FEWEST_LISTS = 100
# How far the log of the temperature is expected to lie from the loss's own, and may lie.
_PRIOR_WIDTH, _REACH = 1.5, 7


class Probabilities(BaseModel):
    """A softmax at a fitted temperature, and a logistic regression on its first result.

    The first is the temperature scaling of Guo et al. (2017), "On Calibration of Modern Neural
    Networks". The second is needed where a list has several picks, as the first result is then
    picked more often than any share of 1 can say.

    Its methods take L lists with C candidates in all, each list best first. `scores` and `picked`
    are (C,). `starts` and the first results' `cosines` are (L,).
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    temperature: float = Field(1.0, gt=0)
    # What the first result's log-odds gain, from `_inputs`.
    confidence: Logistic | None = None
    # The odds that retrieval misses a pick. A retrieved list's probabilities leave that much over.
    missed_odds: float = Field(0.0, ge=0)

    @classmethod
    def fit(
        cls,
        scores: Floats,
        starts: Indices,
        cosines: Floats,
        picked: NDArray[np.bool_],
        usual_temperature: float,
        withheld: NDArray[np.bool_] | None = None,
        retrieved: NDArray[np.bool_] | None = None,
    ) -> Self:
        if not len(starts):
            return cls(temperature=usual_temperature)
        found = picked if withheld is None else picked & ~withheld
        shares = np.add.reduceat(found, starts, dtype=float) / np.add.reduceat(
            picked, starts, dtype=float
        )
        lengths, odds = np.diff(starts, append=len(scores)), 0.0
        if retrieved is not None and retrieved.any():
            odds = 1 / max(float(shares[retrieved].mean()), 1e-3) - 1
        members, lengths = (shares > 0).repeat(lengths), lengths[shares > 0]
        temperature = _temperature(
            scores[members], lengths.cumsum() - lengths, found[members], usual_temperature
        )
        plain = cls(temperature=temperature, missed_odds=odds)
        rows = _with_leader(scores, starts)
        if len(rows) < _FEWEST_LISTS:
            return plain
        firsts = plain(scores, starts, cosines, retrieved)[starts[rows]]
        inputs, offsets = _inputs(firsts, cosines[rows]), logit(firsts.clip(1e-9, 1 - 1e-9))
        confidence = Logistic.fit(inputs, picked[starts[rows]], 0, offsets)
        return plain.model_copy(update={"confidence": confidence})

    def __call__(
        self,
        scores: Floats,
        starts: Indices,
        cosines: Floats,
        retrieved: NDArray[np.bool_] | None = None,
    ) -> Floats:
        """Returns the (C,) probabilities. They never rise down a list, and sum to 1 unless it was
        retrieved.
        """
        lengths = np.diff(starts, append=len(scores))
        weights = np.exp((scores - scores[starts].repeat(lengths)) / self.temperature)
        beyond = (
            0
            if retrieved is None
            else self.missed_odds * retrieved * np.add.reduceat(weights, starts)
        )
        if self.confidence:
            rows = _with_leader(scores, starts)
            inputs = _inputs(1 / (np.add.reduceat(weights, starts) + beyond)[rows], cosines[rows])
            firsts = starts[rows]
            weights[firsts] = np.maximum(np.exp(self.confidence(inputs)), weights[firsts + 1])
        return np.asarray(weights / (np.add.reduceat(weights, starts) + beyond).repeat(lengths))


def _with_leader(scores: Floats, starts: Indices) -> Indices:
    """Returns the lists in which one candidate is ahead of another, and level with none."""
    rows = np.flatnonzero(np.diff(starts, append=len(scores)) > 1)
    return rows[scores[starts[rows]] > scores[starts[rows] + 1]]


def _inputs(firsts: Floats, cosines: Floats) -> Floats:
    return np.column_stack([logit(firsts.clip(0.02, 0.998)), cosines])


def _temperature(scores: Floats, starts: Indices, picked: NDArray[np.bool_], usual: float) -> float:
    """Returns the most probable temperature. With few lists, that is near the usual one."""
    from scipy.optimize import minimize_scalar  # Slow to import, and serving does without.

    gaps = scores - scores[starts].repeat(np.diff(starts, append=len(scores)))
    # Platt's correction: one imagined miss, shared among the lists. Without it, lists that were
    # all ranked right would drive the temperature to zero and claim certainty.
    doubt = 1 / (len(starts) + 2)

    def loss(log_factor: float) -> float:
        weights = np.exp(np.maximum(gaps / (usual * math.exp(log_factor)), -700))
        hits, misses = (np.add.reduceat(weights * each, starts) for each in (picked, ~picked))
        logs = (1 - doubt) * np.log(hits) + doubt * np.log(misses) - np.log(hits + misses)
        return float((log_factor / _PRIOR_WIDTH) ** 2 / 2 - logs.sum())

    best = minimize_scalar(loss, bounds=(-_REACH, _REACH), options={"xatol": 0.01})
    return usual * math.exp(best.x)
