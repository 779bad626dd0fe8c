"""The features of the query and of the candidate, and how those that both have compare."""

from collections.abc import Iterator, Mapping
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pickrank.data.columns import Indices
from pickrank.data.feature_cleaning import KnownFeatures
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.typed_features import Features
from pickrank.errors import InputError, quote
from pickrank.schema.features import kind_of, tags_of
from pickrank.schema.parsing import at
from pickrank.schema.unused import probably_meant
from pickrank.signals.feature_columns import Feature, fit_features
from pickrank.signals.signal import FIELD, Signal
from pickrank.system.pacing import paced

# The most columns for the values of categories and tags.
_MOST_QUERY_VALUES, _MOST_CANDIDATE_VALUES = 64, 96
_SHARED_WIDTH = 4
_MOST_NOTES = 10
_ARTICLES = {"number": "a number", "boolean": "a boolean", "category": "a string", "tags": "a list"}


class Fields(Signal):
    """Every feature that training saw. Any of them may be missing from a request."""

    name: ClassVar[str] = "fields"

    of_query: tuple[Feature, ...] = ()
    of_candidate: tuple[Feature, ...] = ()

    @property
    def known(self) -> KnownFeatures:
        sides = self.of_query, self.of_candidate
        return KnownFeatures(*({feature.name: feature for feature in side} for side in sides))

    @property
    def width(self) -> int:
        own = sum(feature.width for feature in (*self.of_query, *self.of_candidate))
        return own + _SHARED_WIDTH * len(self._shared)

    @property
    def causes(self) -> list[str | None]:
        of_query = [None] * sum(feature.width for feature in self.of_query)
        widths = [(f, f.width) for f in self.of_candidate] + [
            (f, _SHARED_WIDTH) for f in self._shared
        ]
        return [
            *of_query,
            *(FIELD + feature.name for feature, width in widths for _ in range(width)),
        ]

    def fit(self, train: EmbeddedLists) -> Self | None:
        fitted = type(self)(
            of_query=fit_features(train.query_features, _MOST_QUERY_VALUES),
            of_candidate=fit_features(train.candidate_features, _MOST_CANDIDATE_VALUES),
        )
        return fitted if fitted.width else None

    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        queries, candidates = lists.query_features, lists.candidate_features
        columns = [feature.columns(queries)[lists.list_of] for feature in paced(self.of_query)]
        columns += (feature.columns(candidates) for feature in paced(self.of_candidate))
        for feature in self._shared:
            compare = _compared_numbers if feature.kind == "number" else _compared_tags
            columns.append(compare(feature, queries, candidates, lists.list_of).astype(np.float32))
        return torch.from_numpy(np.hstack(columns)).squeeze(1)

    def check_request(self, lists: Lists) -> None:
        """Raises an InputError for the first value that is of the wrong kind."""
        for side, given, features in self.sides(lists):
            for feature in features:
                if given.is_numeric(feature.name) and "number" in feature.accepted:
                    continue
                values, row_of = given.distinct(feature.name)
                for row, value in enumerate(values):
                    if value is None or kind_of(value) in (feature.kind, *feature.accepted):
                        continue
                    first = int((row_of == row).argmax())
                    path, list_row = "query", first
                    if side != "query":
                        path = f"candidates[{lists.positions[first]}]"
                        list_row = lists.list_of[first]
                    shown = list(value) if isinstance(value, tuple) else value
                    problem = (
                        f"{path}.features: {quote(feature.name)} must be "
                        f"{_ARTICLES[feature.kind]}, as in training, and not {quote(shown)}"
                    )
                    raise InputError(at(lists.places[list_row], problem))

    @property
    def _shared(self) -> list[Feature]:
        """The candidates' features that queries have too, such as a price that is asked for."""
        is_number = {feature.name: feature.kind == "number" for feature in self.of_query}
        return [f for f in self.of_candidate if is_number.get(f.name) == (f.kind == "number")]

    def sides(self, lists: Lists) -> Iterator[tuple[str, Features, tuple[Feature, ...]]]:
        yield "query", lists.query_features, self.of_query
        yield "candidates[]", lists.candidate_features, self.of_candidate


def unknown_features(lists: Lists, fields: Fields | None) -> list[str]:
    """Returns a note for each feature that a request itself gives, and that training never saw."""
    notes = []
    for side, sent, features in (
        ("query", lists.queries.features, fields.of_query if fields else ()),
        ("candidates[]", lists.features, fields.of_candidate if fields else ()),
    ):
        known = [feature.name for feature in features]
        unknown = (name for name in sent.columns.keys() - known if sent.is_present(name).any())
        for name in sorted(unknown)[:_MOST_NOTES]:
            hint = f"; did you mean {meant!r}?" if (meant := probably_meant(name, known)) else ""
            notes.append(f"the field {quote(f'{side}.features.{name}')} is not used{hint}")
    return notes


def _compared_numbers(
    feature: Feature, queries: Features, candidates: Features, list_of: Indices
) -> NDArray[np.float64]:
    """Returns (C, 4): whether both have one, their log ratio, its size, and whether it is small."""
    ours, theirs = queries.numbers(feature.name)[list_of], candidates.numbers(feature.name)
    # Numbers that may be 0 or less have no ratio, so they are compared by their difference.
    if feature.quantiles[0] > 0:
        gaps = np.log(theirs.clip(1e-300)) - np.log(ours.clip(1e-300))
    else:
        gaps = feature.scaled(theirs) - feature.scaled(ours)
    has_both, sizes = ~np.isnan(gaps), np.log1p(5 * np.abs(gaps).clip(max=5))
    columns = has_both, np.sign(gaps) * sizes, sizes - 1, np.abs(gaps) < 0.01
    return np.asarray(np.nan_to_num(np.column_stack(columns)))


def _compared_tags(
    feature: Feature, queries: Features, candidates: Features, list_of: Indices
) -> NDArray[np.float64]:
    """Returns (C, 4): whether both have any, whether they share one, and each side's share."""
    wanted, offered = queries.distinct(feature.name), candidates.distinct(feature.name)
    keys = wanted.row_of[list_of] * len(offered.values) + offered.row_of
    pairs, pair_of = np.unique(keys, return_inverse=True)
    columns = np.zeros((len(pairs), _SHARED_WIDTH))
    for row, pair in enumerate(pairs.tolist()):
        query, candidate = divmod(pair, len(offered.values))
        ours, theirs = tags_of(wanted.values[query]), tags_of(offered.values[candidate])
        if ours and theirs:
            shared = len(set(map(str.casefold, ours)) & set(map(str.casefold, theirs)))
            columns[row] = 1, shared > 0, shared / len(ours), shared / len(theirs)
    return np.asarray(columns[pair_of])
