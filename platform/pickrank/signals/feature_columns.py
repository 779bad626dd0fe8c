"""One feature as the head's columns: a number by its quantile, and a category or tag as 0 or 1."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.lists import FeatureRows
from pickrank.schema.features import FeatureKind, Value, kind_of

# A value gets a column if the sample has it this often.
_FEWEST_OCCURRENCES = 20
_QUANTILES = np.linspace(0, 1, 33)
# A few words among numbers, such as "n/a", are missing values. More make the feature a category.
_SHARE_OF_NUMBERS = 0.9

Values = Sequence[Value | None]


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

    def columns(self, values: Values) -> NDArray[np.float32]:
        """Returns (N, width). A missing or unknown value is 0, which for a number is the median."""
        columns = np.zeros((len(values), self.width), np.float32)
        if self.kind == "number":
            numbers = self.numbers(values)
            is_missing = np.isnan(numbers)
            columns[:, 0] = np.nan_to_num(self.ranks(numbers) - 0.5) * math.sqrt(12)
            columns[:, 1] = np.nan_to_num(self.scaled(numbers))
        else:
            is_missing = np.array([value is None for value in values])
            for row, value in enumerate(values):
                for tag in tags_of(value):
                    if tag in self._column_of:
                        columns[row, self._column_of[tag]] = 1
        if self.missing_share:
            columns[:, -1] = is_missing
        return columns

    def numbers(self, values: Values) -> NDArray[np.float64]:
        """Returns (N,) the values as numbers, with NaN for any other."""
        return np.array([v if isinstance(v, int | float) else np.nan for v in values], np.float64)

    def ranks(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns each number's quantile in training, from 0 to 1. Equal ones share their mean."""
        knots, knot_of = np.unique(self.quantiles, return_inverse=True)
        ranks = np.interp(numbers, knots, np.bincount(knot_of, _QUANTILES) / np.bincount(knot_of))
        return np.where(np.isnan(numbers), np.nan, ranks)

    def scaled(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns the numbers in about unit size. They stay linear, except for outliers."""
        low, median, high = self.quantiles[3], self.quantiles[16], self.quantiles[-4]
        spread = (high - low) / 2.5 or self.quantiles[-1] - self.quantiles[0] or 1.0
        with np.errstate(over="ignore"):
            return np.asarray(2 * np.arcsinh((numbers - median) / spread / 2).clip(-4, 4))

    @cached_property
    def _column_of(self) -> dict[str, int]:
        return {tag: column for column, tag in enumerate(self.common)}


def tags_of(value: Value | None) -> list[str]:
    """Returns a value as tags. A category is one, and so is a boolean or a number."""
    if value is None:
        return []
    return value if isinstance(value, list) else [str(value)]


def fit_features(rows: FeatureRows, most_values: int, most_features: int) -> tuple[Feature, ...]:
    """Describes the commonest features of a sample. Their values share `most_values` columns."""
    occurrences = np.bincount(rows.row_of, minlength=len(rows.distinct)).tolist()
    seen: dict[str, list[tuple[Value, int]]] = defaultdict(list)
    for features, count in zip(rows.distinct, occurrences, strict=True):
        for name, value in features.items():
            seen[name].append((value, count))
    present = {name: sum(count for _, count in values) for name, values in seen.items()}
    names = sorted(sorted(seen, key=lambda name: (-present[name], name))[:most_features])

    fitted: dict[str, dict[str, Any]] = {}
    by_rank = []
    for name in names:
        kinds: Counter[FeatureKind] = Counter()
        for value, count in seen[name]:
            kinds[kind_of(value)] += count
        kind = main_kind(kinds)
        fitted[name] = {"kind": kind, "missing_share": 1 - present[name] / len(rows.row_of)}
        if kind == "number":
            numbers = [pair for pair in seen[name] if isinstance(pair[0], int | float)]
            values, counts = np.array(numbers, np.float64).T
            quantiles = np.quantile(values, _QUANTILES, weights=counts, method="inverted_cdf")
            accepted = [each for each in ("number", "boolean") if each in kinds]
            fitted[name] |= {"quantiles": quantiles.tolist(), "accepted": accepted}
            continue
        tags: Counter[str] = Counter()
        for value, count in seen[name]:
            tags.update(dict.fromkeys(tags_of(value), count))
        commonest = sorted((-n, tag) for tag, n in tags.items() if n >= _FEWEST_OCCURRENCES)
        by_rank += [(rank, name, tag) for rank, (_, tag) in enumerate(commonest)]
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
