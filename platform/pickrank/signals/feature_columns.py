"""One feature as the head's columns: a number by its quantile, and a category or tag as 0 or 1."""

import math
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.typed_features import Features
from pickrank.schema.features import FeatureKind, tags_of

# A value gets a column if the sample has it this often.
_FEWEST_OCCURRENCES = 20
_QUANTILES = np.linspace(0, 1, 33)
# A few words among numbers, such as "n/a", are missing values. More make the feature a category.
_SHARE_OF_NUMBERS = 0.9


class Feature(BaseModel):
    """What training saw of one feature."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    kind: FeatureKind
    # The kinds that a request may give. A column of sizes may hold both 10 and "XL".
    accepted: tuple[FeatureKind, ...]
    missing_share: float
    # Of a number: 33 quantiles. Of the others: the values that have a column.
    quantiles: tuple[float, ...] = ()
    common: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return (2 if self.kind == "number" else len(self.common)) + (self.missing_share > 0)

    def columns(self, features: Features) -> NDArray[np.float32]:
        """Returns (N, width). A missing or unknown value is 0, which for a number is the median."""
        columns = np.zeros((len(features), self.width), np.float32)
        if self.kind == "number":
            numbers = features.numbers(self.name)
            is_missing = np.isnan(numbers)
            columns[:, 0] = (self.ranks(numbers) - 0.5) * math.sqrt(12)
            columns[:, 1] = self.scaled(numbers)
            columns[is_missing] = 0
        else:
            values, row_of = features.distinct(self.name)
            for row, value in enumerate(values):
                for tag in tags_of(value):
                    if tag in self._column_of:
                        columns[row, self._column_of[tag]] = 1
            columns, is_missing = columns[row_of], ~features.is_present(self.name)
        if self.missing_share:
            columns[:, -1] = is_missing
        return columns

    def ranks(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns each number's quantile in training, from 0 to 1. Equal ones share their mean."""
        return np.where(np.isnan(numbers), np.nan, np.interp(numbers, *self._knots))

    def scaled(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns the numbers in about unit size. They stay linear, except for outliers."""
        low, median, high = self.quantiles[3], self.quantiles[16], self.quantiles[-4]
        spread = (high - low) / 2.5 or self.quantiles[-1] - self.quantiles[0] or 1.0
        with np.errstate(over="ignore"):
            return np.asarray(2 * np.arcsinh((numbers - median) / spread / 2).clip(-4, 4))

    @cached_property
    def _knots(self) -> tuple[list[float], list[float]]:
        knots, knot_of = np.unique(self.quantiles, return_inverse=True)
        return knots.tolist(), (np.bincount(knot_of, _QUANTILES) / np.bincount(knot_of)).tolist()

    @cached_property
    def _column_of(self) -> dict[str, int]:
        return {tag: column for column, tag in enumerate(self.common)}


def fit_features(
    features: Features, most_values: int, most_features: int | None = None
) -> tuple[Feature, ...]:
    """Describes the commonest features of a sample. Their values share `most_values` columns."""
    kinds_of = {name: features.kinds(name) for name in features.names}
    commonest = sorted(kinds_of, key=lambda name: -kinds_of[name].total())[:most_features]
    fitted: dict[str, dict[str, Any]] = {}
    by_rank = []
    for name in sorted(commonest):
        kinds = kinds_of[name]
        kind = main_kind(kinds)
        fitted[name] = {"kind": kind, "missing_share": 1 - kinds.total() / len(features)}
        if kind == "number":
            quantiles = np.nanquantile(features.numbers(name), _QUANTILES, method="inverted_cdf")
            accepted = [each for each in ("number", "boolean") if each in kinds]
            fitted[name] |= {"quantiles": quantiles.tolist(), "accepted": accepted}
            continue
        words, _, word_of = features.tags(name)
        counts = zip(np.bincount(word_of).tolist(), words, strict=True)
        common = sorted((-count, tag) for count, tag in counts if count >= _FEWEST_OCCURRENCES)
        by_rank += [(rank, name, tag) for rank, (_, tag) in enumerate(common)]
        fitted[name] |= {"accepted": sorted(kinds), "common": []}
    # Every feature gets its commonest value before any gets its second.
    for _, name, tag in sorted(by_rank)[:most_values]:
        fitted[name]["common"].append(tag)
    return tuple(Feature(name=name, **fields) for name, fields in fitted.items())


def main_kind(kinds: Counter[FeatureKind]) -> FeatureKind:
    """Returns the kind of a feature, given how many of its values are of each."""
    if kinds["tags"]:
        return "tags"
    if kinds["boolean"] == kinds.total():
        return "boolean"
    is_numeric = kinds["number"] + kinds["boolean"] >= _SHARE_OF_NUMBERS * kinds.total()
    return "number" if is_numeric and kinds["number"] else "category"
