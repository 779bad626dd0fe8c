"""What the data's features are like."""

from collections import Counter, defaultdict

import numpy as np

from pickrank.data.lists import Lists
from pickrank.errors import quote
from pickrank.schema.features import FeatureKind, kind_of
from pickrank.schema.results import FeatureRow
from pickrank.signals.feature_columns import main_kind, tags_of

# Distinct values are counted up to this many, for up to so many features.
MOST_DISTINCT = 10_000
_MOST_FEATURES = 1_000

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
