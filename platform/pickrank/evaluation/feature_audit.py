"""What the data's features are like."""

from collections import Counter, defaultdict

import numpy as np

from pickrank.data.lists import Lists
from pickrank.schema.features import FeatureKind
from pickrank.schema.results import FeatureRow
from pickrank.signals.feature_columns import main_kind

# Distinct values are counted up to this many.
MOST_DISTINCT = 10_000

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
        for side, features in (("query", lists.query_features), ("candidate", candidates)):
            self._totals[side] += len(features)
            for name in features.names:
                self._kinds[side, name] += features.kinds(name)
                if len(seen := self._values[side, name]) >= MOST_DISTINCT:
                    continue
                if features.is_numeric(name):
                    present = features.numbers(name)[features.is_present(name)]
                    seen.update(map(hash, np.unique(present)[:MOST_DISTINCT].tolist()))
                else:
                    seen.update(map(hash, features.tags(name).words))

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
