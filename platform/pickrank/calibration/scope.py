"""The limits of the promise: which requests are like the lists that calibrated it.

A precision holds for a mix of requests. Were the mix to change, as when no user has a history yet,
the easy requests would no longer make up for the hard ones. So each kind of request has a promise
of its own, and a request that is unlike every calibration list has none.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.calibration.logistic import Floats
from pickrank.data.columns import Indices, Objects

# A request is of the last of these that it fits.
KINDS = (
    "requests",
    "requests with a new item",
    "requests that lack a usual feature",
    "requests with a short history",
    "requests with no history",
)
# A history is short if the usual one is this many times as long.
_HISTORY_FACTOR = 4
# A list may be this many times as long as the longest that calibrated.
_LENGTH_FACTOR = 1.1
# A value may pass those that calibrated by this share of their range, or by this factor on a size.
_MARGIN, _FACTOR = 0.25, 3


class FeatureTraits(NamedTuple):
    """One feature in each of L lists: the least and the greatest number, and the share unknown.

    The numbers are NaN where a list has none.
    """

    lowest: Floats
    highest: Floats
    unknown: Floats


class Traits(NamedTuple):
    """What is compared of L lists. Each array is (L,). Features go by their names in a reply."""

    lengths: Indices
    new_shares: Floats
    # The picks in its history, or NaN if the model reads none.
    histories: Floats
    features: dict[str, FeatureTraits]
    # Whether retrieval gave it its candidates, and whether its request then narrowed those.
    is_retrieved: NDArray[np.bool_]
    is_narrowed: NDArray[np.bool_]


class FeatureScope(BaseModel):
    """What the calibration lists had of one feature. One that is no number has no range."""

    model_config = ConfigDict(frozen=True)

    # The largest share of a list that lacked it, or had a value that the model does not know.
    unknown: float
    # Whether most lists had it for all their candidates.
    is_usual: bool
    lowest: float | None = None
    highest: float | None = None
    # The gap between a list's greatest and least value that 99% of the lists reach.
    narrowest: float = 0.0

    @classmethod
    def fit(cls, seen: FeatureTraits) -> Self:
        is_usual = bool((seen.unknown == 0).mean() > 0.5)
        if not (has_any := ~np.isnan(seen.lowest)).any():
            return cls(unknown=seen.unknown.max(), is_usual=is_usual)
        lowest, highest = seen.lowest[has_any], seen.highest[has_any]
        return cls(
            unknown=seen.unknown.max(),
            is_usual=is_usual,
            lowest=lowest.min(),
            highest=highest.max(),
            narrowest=np.quantile(highest / 2 - lowest / 2, 0.01, method="lower") * 2,
        )

    def objections(self, own: FeatureTraits) -> dict[str, NDArray[np.bool_]]:
        found = {"is missing, or has an unknown value": own.unknown > self.unknown * (1 + _MARGIN)}
        if self.lowest is None or self.highest is None:
            return found
        # Sizes such as prices span factors, so a fixed margin would let any smaller unit pass.
        margin = _MARGIN * self.highest - _MARGIN * self.lowest
        least = max(self.lowest - margin, self.lowest / _FACTOR if self.lowest > 0 else -np.inf)
        is_far = (own.lowest < least) | (own.highest > self.highest + margin)
        found[f"is far outside {self.lowest:g} to {self.highest:g}"] = is_far
        found["hardly varies"] = own.highest - own.lowest < self.narrowest / _FACTOR
        return found


class Scope(BaseModel):
    """The range of the calibration lists' traits."""

    model_config = ConfigDict(frozen=True)

    longest: int
    new_share: float
    features: dict[str, FeatureScope]
    has_retrieved: bool = False
    longest_short_history: int = 0

    @classmethod
    def fit(cls, traits: Traits) -> Self:
        usual_history = (
            np.median(some) if len(some := traits.histories[traits.histories > 0]) else 0
        )
        return cls(
            longest_short_history=int(usual_history // _HISTORY_FACTOR),
            longest=int(traits.lengths[~traits.is_retrieved].max(initial=0)),
            has_retrieved=bool(traits.is_retrieved.any()),
            new_share=traits.new_shares.max(),
            features={path: FeatureScope.fit(seen) for path, seen in traits.features.items()},
        )

    def kinds(self, traits: Traits) -> Indices:
        """Returns (L,) indices into `KINDS`."""
        lacks_feature = np.zeros(len(traits.lengths), bool)
        for path, own in traits.features.items():
            lacks_feature |= (own.unknown > 0) & self.features[path].is_usual
        is_short = traits.histories <= self.longest_short_history
        fits = [traits.histories == 0, is_short, lacks_feature, traits.new_shares > 0]
        return np.select(fits, [4, 3, 2, 1])

    def objections(self, traits: Traits) -> Objects:
        """Returns (L,) why each list is unlike all that calibrated, or None where it is not."""
        too_long = f"the longest list had {self.longest:,} candidates, and this one has far more"
        too_new = "more of its items are new to the model than in any list; train with their picks"
        is_given = ~traits.is_retrieved
        found = {
            "their candidates were given, and not retrieved": ~is_given & (not self.has_retrieved),
            "their candidates were retrieved, and not given": is_given & (not self.longest),
            "none had a `filter`, an `exclude` or such a query": traits.is_narrowed,
            too_long: is_given & (traits.lengths > _LENGTH_FACTOR * self.longest),
            too_new: traits.new_shares > self.new_share * (1 + _MARGIN),
        }
        for path, own in traits.features.items():
            for what, is_so in self.features[path].objections(own).items():
                if is_so.any():
                    found[f"{path} {what}"] = is_so
        reasons = np.full(len(traits.lengths), None, object)
        for reason, is_so in reversed(found.items()):
            reasons[is_so] = f"the request is unlike those that calibrated the promise: {reason}"
        return reasons
