"""Features as a model reads them: without those left out, and with one spelling of each value."""

import operator
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from pickrank.data.catalogue import Catalogue
from pickrank.data.contents import Contents
from pickrank.data.dataset import Dataset
from pickrank.data.holding import rewritten
from pickrank.data.lists import Lists
from pickrank.data.mapping import map_shards
from pickrank.data.typed_features import Features, typed
from pickrank.schema.features import FeatureKind, Value, as_kind, kind_of
from pickrank.system.pacing import paced
from pickrank.system.storage import Location

# Each feature's categories and tags. Of several that differ only in case, the first counts.
Spellings = Mapping[str, Sequence[str]]

_MOST_VALUES = 10_000
_MOST_QUERY_VALUES = 64
# A rarer value may be private, if a query has it or if only one user was shown it.
_FEWEST_PUBLIC = 20


class KnownFeature(Protocol):
    """The kind that a feature had in training, and the kinds of its single values there."""

    @property
    def kind(self) -> FeatureKind: ...

    @property
    def accepted(self) -> Collection[FeatureKind]: ...


class KnownFeatures(NamedTuple):
    """A model's features by their names."""

    of_query: Mapping[str, KnownFeature] = {}
    of_candidate: Mapping[str, KnownFeature] = {}


class FeatureCleaning:
    """Rewrites features before anything reads them, in training and in serving.

    The signals, the keys and the vectors of features then all see `cedar` and `Cedar` as one value,
    and "9.5" as the number that a file's cell would be. None sees a feature that is left out.
    """

    def __init__(
        self,
        left_out: Collection[str] = (),
        spellings: Spellings | None = None,
        known: KnownFeatures | None = None,
    ) -> None:
        self._left_out = frozenset(left_out)
        self._spelling_of = {
            name: {_folded(value): value for value in reversed(values)}
            for name, values in (spellings or {}).items()
            if values
        }
        self._known = known or KnownFeatures()
        self._changes_nothing = not (self._left_out or self._spelling_of or any(self._known))

    def lists(self, lists: Lists) -> Lists:
        """Returns the lists with clean features. They are the same object if none changes."""
        if self._changes_nothing:
            return lists
        of_query, of_candidate = self._known
        picks = lists.histories.items
        before = lists.queries, lists.items, lists.features, picks.features
        queries, items = (
            self._contents(before[0], of_query),
            self._contents(before[1], of_candidate),
        )
        own, of_picks = (self._features(each, of_candidate) for each in before[2:])
        if all(map(operator.is_, before, (queries, items, own, of_picks))):
            return lists
        histories = lists.histories.with_items(picks.with_columns(features=of_picks))
        columns = {**lists.columns, "features": own, "histories": histories}
        return Lists.of(lists, queries=queries, items=items, columns=columns)

    def catalogue(self, catalogue: Catalogue) -> Catalogue:
        contents = self._contents(catalogue.contents, self._known.of_candidate)
        return replace(catalogue, contents=contents)

    def dataset(self, dataset: Dataset, spill: Location) -> Dataset:
        """Returns the data with clean features. It is copied to `spill` only if some change."""
        if self._changes_nothing:
            return dataset
        if dataset.catalogue:
            dataset = replace(dataset, catalogue=self.catalogue(dataset.catalogue))
        if not sum(map_shards(self._changes, dataset.shards)):
            return dataset
        return rewritten(dataset, self.lists, spill)

    def _changes(self, lists: Lists) -> bool:
        return self.lists(lists) is not lists

    def _contents(self, contents: Contents, known: Mapping[str, KnownFeature]) -> Contents:
        features = self._features(contents.features, known)
        if features is contents.features:
            return contents
        # A vector that was made of the old features must be made again.
        embeddings = contents.embeddings.copy()
        embeddings[contents.is_empty & (features.hashes() != contents.features.hashes())] = None
        return contents.with_columns(features=features, embeddings=embeddings)

    def _features(self, features: Features, known: Mapping[str, KnownFeature]) -> Features:
        kept = {name: v for name, v in features.columns.items() if name not in self._left_out}
        changed = {}
        for name in paced(kept):
            feature = known.get(name)
            if features.is_numeric(name) and (not feature or "number" in feature.accepted):
                continue
            values, row_of = features.distinct(name)
            clean = list(map(partial(self._value, name, feature), values))
            if clean != values:
                changed[name] = typed(clean)[row_of]
        is_same = not changed and len(kept) == len(features.columns)
        return features if is_same else Features(len(features), kept | changed)

    def _value(self, name: str, feature: KnownFeature | None, value: Value | None) -> Value | None:
        if feature and value is not None and kind_of(value) not in feature.accepted:
            value = as_kind(name, value, feature.kind)
        if not (spelling_of := self._spelling_of.get(name)):
            return value
        if isinstance(value, tuple):
            return tuple(sorted({spelling_of.get(_folded(tag), tag) for tag in value}))
        return spelling_of.get(_folded(value), value) if isinstance(value, str) else value


def usual_spellings(sample: Lists, catalogue: Catalogue | None) -> dict[str, list[str]]:
    """Returns the commonest spelling of each category and tag."""
    return joined_spellings(
        _commonest(sample.candidate_features, _MOST_VALUES, _FEWEST_PUBLIC, _shared(sample)),
        catalogue_spellings(catalogue),
        _commonest(sample.query_features, _MOST_QUERY_VALUES, _FEWEST_PUBLIC),
    )


def catalogue_spellings(catalogue: Catalogue | None) -> Spellings:
    return _commonest(catalogue.contents.features, _MOST_VALUES) if catalogue else {}


def joined_spellings(*parts: Spellings) -> dict[str, list[str]]:
    """Returns one spelling of each value, which is that of the first part to have it."""
    spelling_of: dict[str, dict[str, str]] = defaultdict(dict)
    for part in parts:
        for name, values in part.items():
            for value in values:
                spelling_of[name].setdefault(_folded(value), value)
    return {name: list(known.values())[:_MOST_VALUES] for name, known in spelling_of.items()}


def _shared(sample: Lists) -> set[str]:
    """Returns the candidates' values, folded, but for those that only one user was shown."""
    features, only_user = sample.candidate_features, dict[str, str | None]()
    for name in _with_words(features):
        shown = zip(features.values(name), sample.groups[sample.list_of].tolist(), strict=True)
        for value, group in set(shown):
            for word in map(_folded, _words(value)):
                if only_user.setdefault(word, group) != group:
                    only_user[word] = None
    return {word for word, group in only_user.items() if not group}


def _commonest(
    features: Features, most: int, fewest: int = 1, also: Collection[str] = ()
) -> Spellings:
    """Keeps the values that occur `fewest` times, and those that are in `also` once folded."""
    counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for name in _with_words(features):
        distinct = features.distinct(name)
        for value, count in zip(distinct.values, distinct.counts, strict=True):
            for word in _words(value):
                counts[name][_folded(word)][word] += count
    spellings = {}
    for name, values in sorted(counts.items()):
        ranked = sorted(
            (-each.total(), max(sorted(each), key=each.__getitem__)) for each in values.values()
        )
        kept = [word for count, word in ranked if -count >= fewest or _folded(word) in also]
        spellings[name] = kept[:most]
    return spellings


def _with_words(features: Features) -> list[str]:
    return [name for name in features.columns if not features.is_numeric(name)]


def _words(value: Value | None) -> Iterable[str]:
    if isinstance(value, tuple):
        return value
    return [value] if isinstance(value, str) else []


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word.strip().casefold())
