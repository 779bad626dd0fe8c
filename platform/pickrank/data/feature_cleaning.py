"""Features as a model reads them: without those left out, and with one spelling of each value."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from pydantic_core import to_json

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Objects, factorised, objects
from pickrank.data.contents import Contents
from pickrank.data.dataset import Dataset
from pickrank.data.history_entries import entries_in
from pickrank.data.holding import hold_shards
from pickrank.data.lists import FeatureRows, Lists
from pickrank.schema.features import Value, decoded
from pickrank.system.pacing import paced
from pickrank.system.storage import Location

# Each feature's categories and tags. Of several that differ only in case, the first counts.
Spellings = Mapping[str, Sequence[str]]

_MOST_VALUES = 10_000
_MOST_QUERY_VALUES = 64
# A rarer value may be private, if a query has it or if only one user was shown it.
_FEWEST_PUBLIC = 20
_MOST_KEPT, _LONGEST_KEPT = 2**14, 2_000


class FeatureCleaning:
    """Rewrites features before anything reads them, in training and in serving.

    The signals, the keys and the vectors of features then all see `cedar` and `Cedar` as one value,
    and none of them sees a feature that is left out.
    """

    def __init__(self, left_out: Collection[str] = (), spellings: Spellings | None = None) -> None:
        self._left_out = frozenset(left_out)
        self._spelling_of = {
            name: {_folded(value): value for value in reversed(values)}
            for name, values in (spellings or {}).items()
            if values
        }
        self._kept: dict[str, str] = {}

    def lists(self, lists: Lists) -> Lists:
        """Returns the lists with clean features. They are the same object if none changes."""
        if not (self._left_out or self._spelling_of):
            return lists
        features = _mapped(self._features, lists.features)
        histories = _mapped(self._history, lists.histories)
        queries, items = self._contents(lists.queries), self._contents(lists.items)
        has_same_columns = features is lists.features and histories is lists.histories
        if has_same_columns and queries is lists.queries and items is lists.items:
            return lists
        columns = {**lists.columns, "features": features, "histories": histories}
        return Lists.of(lists, queries=queries, items=items, columns=columns)

    def catalogue(self, catalogue: Catalogue) -> Catalogue:
        return replace(catalogue, contents=self._contents(catalogue.contents))

    def dataset(self, dataset: Dataset, spill: Location) -> Dataset:
        """Returns the data with clean features. It is copied to `spill` only if some change."""
        if not (self._left_out or self._spelling_of):
            return dataset
        if dataset.catalogue:
            dataset = replace(dataset, catalogue=self.catalogue(dataset.catalogue))
        if all(self.lists(lists) is lists for lists in dataset):
            return dataset
        held = hold_shards(map(self.lists, dataset), spill, None)
        info = dataset.info.model_copy(update={"is_embedded": held.info.is_embedded})
        return replace(dataset, shards=held.shards, info=info)

    def _contents(self, contents: Contents) -> Contents:
        features = _mapped(self._features, contents.features)
        if features is contents.features:
            return contents
        # A vector that was made of the old features must be made again.
        embeddings = contents.embeddings.copy()
        embeddings[contents.is_empty & (features != contents.features)] = None
        return Contents({**contents.columns, "features": features, "embeddings": embeddings})

    def _history(self, history: str) -> str:
        if '"features":"' not in history:
            return history
        entries = entries_in(history)
        for content in (entry[2] for entry in entries if entry[2:]):
            content["features"] = content["features"] and self._features(content["features"])
        return to_json(entries).decode()

    def _features(self, features: str) -> str:
        if (known := self._kept.get(features)) is not None:
            return known
        given = decoded(features)
        kept = (name for name in given if name not in self._left_out)
        clean = {name: self._value(name, given[name]) for name in kept}
        result = features if clean == given else to_json(clean).decode()
        if len(self._kept) >= _MOST_KEPT:
            self._kept.clear()
        if len(features) < _LONGEST_KEPT:
            self._kept[features] = result
        return result

    def _value(self, name: str, value: Value) -> Value:
        if not (spelling_of := self._spelling_of.get(name)):
            return value
        if isinstance(value, list):
            return sorted({spelling_of.get(_folded(tag), tag) for tag in value})
        return spelling_of.get(_folded(value), value) if isinstance(value, str) else value


def usual_spellings(sample: Lists, catalogue: Catalogue | None) -> dict[str, list[str]]:
    """Returns the commonest spelling of each category and tag."""
    return joined_spellings(
        _commonest(sample.candidate_features, _MOST_VALUES, _FEWEST_PUBLIC, _shared(sample)),
        catalogue_spellings(catalogue),
        _commonest(sample.query_features, _MOST_QUERY_VALUES, _FEWEST_PUBLIC),
    )


def catalogue_spellings(catalogue: Catalogue | None) -> Spellings:
    if not catalogue:
        return {}
    distinct, row_of = factorised(catalogue.contents.features)
    return _commonest(FeatureRows(list(map(decoded, distinct)), row_of), _MOST_VALUES)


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
    rows, only_user = sample.candidate_features, dict[str, str | None]()
    for row, group in set(zip(rows.row_of.tolist(), sample.groups[sample.list_of], strict=True)):
        for value in rows.distinct[row].values():
            for word in map(_folded, _words(value)):
                if only_user.setdefault(word, group) != group:
                    only_user[word] = None
    return {word for word, group in only_user.items() if not group}


def _commonest(
    rows: FeatureRows, most: int, fewest: int = 1, also: Collection[str] = ()
) -> Spellings:
    """Keeps the values that occur `fewest` times, and those that are in `also` once folded."""
    counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    occurrences = np.bincount(rows.row_of, minlength=len(rows.distinct)).tolist()
    for features, count in zip(rows.distinct, occurrences, strict=True):
        for name, value in features.items():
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


def _words(value: Value) -> Iterable[str]:
    if isinstance(value, list):
        return value
    return [value] if isinstance(value, str) else []


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word.strip().casefold())


def _mapped(change: Callable[[str], str], values: Objects) -> Objects:
    """Changes each distinct value but None. Returns `values` itself if they all stay."""
    changed = {}
    for value in paced(set(values.tolist())):
        if value and (new := change(value)) != value:
            changed[value] = new
    return objects(changed.get(value, value) for value in values.tolist()) if changed else values
