"""What the data's features are like, and whether one of them gives the pick away."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pickrank.data.lists import Lists
from pickrank.errors import quote
from pickrank.schema.features import FeatureKind, kind_of
from pickrank.schema.results import FeatureRow
from pickrank.signals.feature_columns import main_kind, tags_of

# Distinct values are counted up to this many, for up to so many features.
MOST_DISTINCT = 10_000
_MOST_FEATURES = 1_000
# A feature gives the pick away if it alone puts this share of the pairs in order, in enough lists.
_LEAKY_SHARE = 0.95
_FEWEST_LISTS = 10
_VALUES_TRIED = 3

_Key = tuple[str, str]


class FeatureAudit:
    """Counts each feature's kinds and values, a shard at a time."""

    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        self._kinds: dict[_Key, Counter[FeatureKind]] = defaultdict(Counter)
        self._values: dict[_Key, set[int]] = defaultdict(set)

    def add(self, lists: Lists) -> None:
        """Takes a shard. Of lists of the whole catalogue, only the queries count."""
        candidates = lists.where(~lists.is_whole_catalogue).candidate_features
        for side, rows in (("query", lists.query_features), ("candidate", candidates)):
            self._totals[side] += len(rows.row_of)
            occurrences = np.bincount(rows.row_of, minlength=len(rows.distinct)).tolist()
            for features, count in zip(rows.distinct, occurrences, strict=True):
                for name, value in features.items():
                    if (side, name) in self._kinds or len(self._kinds) < _MOST_FEATURES:
                        self._kinds[side, name][kind_of(value)] += count
                        if len(seen := self._values[side, name]) < MOST_DISTINCT:
                            seen.update(map(hash, tags_of(value)))

    def as_rows(self) -> list[FeatureRow]:
        return [
            FeatureRow(
                of=side,
                name=name,
                kind=main_kind(kinds),
                missing=1 - kinds.total() / self._totals[side],
                distinct=min(len(self._values[side, name]), MOST_DISTINCT),
            )
            for (side, name), kinds in sorted(self._kinds.items())
            if kinds.total()
        ]

    def mixed(self) -> list[str]:
        """Describes the features that are numbers but for a few words."""
        return [
            f"{quote(name)}, with {kinds['category']:,} words"
            for (_, name), kinds in self._kinds.items()
            if kinds["category"] and main_kind(kinds) == "number"
        ]


def leaky_features(lists: Lists) -> list[str]:
    """Describes each feature of the candidates that alone tells the picks from the rest.

    Such a one, like `dwell_time`, is usually logged after the pick, so no request could have it.
    """
    if len(lists) < _FEWEST_LISTS:
        return []
    features, found = lists.candidate_features, []
    for name in sorted({name for each in features.distinct for name in each})[:_MOST_FEATURES]:
        shares = (_ordered_share(lists, scores) for scores in _scores_by(lists, name))
        if (share := max(max(each, 1 - each) for each in shares)) >= _LEAKY_SHARE:
            found.append(f"{quote(name)}, which alone puts {share:.0%} of the pairs in order")
    return found


def _scores_by(lists: Lists, name: str) -> Iterator[NDArray[np.floating]]:
    """Gives (C,) scores that follow from one feature: having it, its size, or having some value."""
    values, row_of = lists.candidate_features.values(name), lists.candidate_features.row_of
    yield np.array([value is not None for value in values], float)[row_of]
    yield np.array([v if isinstance(v, int | float) else -np.inf for v in values], float)[row_of]
    for rows in (row_of[lists.picked], row_of[~lists.picked]):
        words = (
            value for value in map(values.__getitem__, rows.tolist()) if isinstance(value, str)
        )
        for word, _ in Counter(words).most_common(_VALUES_TRIED):
            yield np.array([value == word for value in values], float)[row_of]


def _ordered_share(lists: Lists, scores: NDArray[np.floating]) -> float:
    """Returns the share of the other candidates that score below their list's first pick."""
    picks = np.flatnonzero(lists.picked)
    first_picks = picks[np.unique(lists.list_of[picks], return_index=True)[1]]
    others, of_pick = scores[~lists.picked], scores[first_picks][lists.list_of[~lists.picked]]
    return float(np.mean((others < of_pick) + (others == of_pick) / 2))
