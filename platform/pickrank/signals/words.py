"""The words that a query and a candidate share, which a vector blurs: names, codes and numbers."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pickrank.data.arrays import EMPTY, Array
from pickrank.data.lists import EmbeddedLists
from pickrank.signals.signal import Signal

_TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+")
# Words are cut to this length, which joins most forms of a word in any language.
_STEM = 6
_CHARACTERS_READ = 1_000
_MAX_WORDS = 50_000
# The usual constants of BM25.
_K1, _B = 1.2, 0.75
_WIDTH = 14


class _Bag(NamedTuple):
    """A text as the sets that it is compared by. Words are hashes, so that a model stores none."""

    words: Counter[int]
    length: int
    numbers: frozenset[int]
    word_pairs: frozenset[tuple[int, int]]
    trigrams: frozenset[str]
    four_grams: frozenset[str]


class _Weighed(NamedTuple):
    """A bag with its words' rarities, rarest first, and their sum."""

    bag: _Bag
    rarities: dict[int, float]
    total: float


class Words(Signal):
    """BM25, how much of each text the other covers, their numbers, and their character n-grams.

    For BM25, see Robertson and Zaragoza (2009), "The Probabilistic Relevance Framework". Each
    column is standardised, and a pair that lacks a text gets the mean, 0.
    """

    name: ClassVar[str] = "words"

    # How many candidates' texts were counted, their mean length, and (W, 2) each word with the
    # number of those that have it.
    texts: int = 0
    mean_length: float = 1.0
    frequencies: Array = EMPTY
    means: tuple[float, ...] = (0.0,) * _WIDTH
    spreads: tuple[float, ...] = (1.0,) * _WIDTH

    @property
    def width(self) -> int:
        return _WIDTH

    def fit(self, train: EmbeddedLists) -> Self | None:
        if _has_texts(train).mean() < 0.2:
            return None
        bags = [_bag(text) for text in dict.fromkeys(train.items.texts) if text]
        counts = Counter(word for bag in bags for word in bag.words)
        common = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:_MAX_WORDS]
        unscaled = type(self)(
            texts=len(bags),
            mean_length=max(float(np.mean([bag.length for bag in bags])), 1),
            frequencies=Array(np.array(common, np.int64).reshape(-1, 2)),
        )
        some = train[np.arange(0, len(train), 1 + len(train.ids) // 20_000)]
        values = unscaled._values(some)[_has_texts(some)]
        if not len(values):
            return None
        means, spreads = values.mean(axis=0).tolist(), values.std(axis=0).clip(0.1).tolist()
        return type(self)(**dict(unscaled) | {"means": means, "spreads": spreads})

    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        return torch.from_numpy(self._values(lists))

    def notes(self, lists: EmbeddedLists) -> list[str]:
        if any(None in side.texts for side in (lists.queries, lists.items)):
            return ["the model also compares words, so it ranks better if vectors come with texts"]
        return []

    def _values(self, lists: EmbeddedLists) -> NDArray[np.float32]:
        values = np.zeros((len(lists.ids), _WIDTH), np.float32)
        members = np.flatnonzero(_has_texts(lists))
        queries = lists.queries.texts[lists.query_of[lists.list_of[members]]]
        # A log repeats its texts, and often whole pairs of them.
        weighed = lru_cache(2**12)(self._weighed)

        @lru_cache(2**14)
        def compare(query: str, text: str) -> tuple[float, ...]:
            return _compared(weighed(query), weighed(text), self.mean_length)

        for member, query, text in zip(
            members, queries, lists.items.texts[lists.item_of[members]], strict=True
        ):
            values[member] = compare(query, text)
        values[members] = ((values[members] - self.means) / self.spreads).clip(-6, 6)
        return values

    def _weighed(self, text: str) -> _Weighed:
        bag, unseen = _bag(text), self._rarity(0)
        rarities = {word: self._rarities.get(word, unseen) for word in bag.words}
        rarest_first = sorted(rarities.items(), key=lambda pair: -pair[1])
        return _Weighed(bag, dict(rarest_first), sum(rarities.values()) or 1.0)

    @cached_property
    def _rarities(self) -> dict[int, float]:
        return {word: self._rarity(count) for word, count in self.frequencies.values.tolist()}

    def _rarity(self, count: int) -> float:
        """Returns the inverse document frequency of a word that so many texts have."""
        return math.log(1 + (self.texts - count + 0.5) / (count + 0.5))


def _has_texts(lists: EmbeddedLists) -> NDArray[np.bool_]:
    """(C,) whether the candidate and its query both have a text."""
    queries, items = lists.queries.texts.astype(bool), lists.items.texts.astype(bool)
    return np.asarray(queries[lists.query_of[lists.list_of]] & items[lists.item_of])


def _bag(text: str) -> _Bag:
    return _bag_of_start(text[:_CHARACTERS_READ])


@lru_cache(2**11)
def _bag_of_start(text: str) -> _Bag:
    tokens = _TOKEN.findall(text.casefold())
    # 2.0 and 2 are one number.
    stems = [t.removesuffix(".0") if t[0].isdigit() else t[:_STEM] for t in tokens]
    words = [zlib.crc32(stem.encode()) for stem in stems]
    numbers = (word for word, stem in zip(words, stems, strict=True) if stem[0].isdigit())
    spaced, joined = f" {' '.join(tokens)} ", "".join(tokens)
    return _Bag(
        words=Counter(words),
        length=len(words),
        numbers=frozenset(numbers),
        word_pairs=frozenset(pairwise(words)),
        trigrams=frozenset(spaced[at : at + 3] for at in range(len(spaced) - 2)),
        # Without spaces, so that "photo shop" is like "photoshop".
        four_grams=frozenset(joined[at : at + 4] for at in range(len(joined) - 3)),
    )


def _compared(query: _Weighed, text: _Weighed, mean_length: float) -> tuple[float, ...]:
    ours, theirs = query.bag, text.bag
    saturation = _K1 * (1 - _B + _B * theirs.length / mean_length)
    covered = bm25 = 0.0
    for word in ours.words.keys() & theirs.words.keys():
        covered += query.rarities[word]
        bm25 += query.rarities[word] * theirs.words[word] / (theirs.words[word] + saturation)
    numbers = len(ours.numbers & theirs.numbers)
    trigrams = len(ours.trigrams & theirs.trigrams)
    four_grams = len(ours.four_grams & theirs.four_grams)
    return (
        math.log1p(bm25),
        bm25 / query.total,
        covered / query.total,
        covered / text.total,
        # The rarest word of each that the other lacks.
        next((rarity for word, rarity in query.rarities.items() if word not in theirs.words), 0),
        next((rarity for word, rarity in text.rarities.items() if word not in ours.words), 0),
        min(numbers, 2),
        min(len(ours.numbers) - numbers, 2),
        min(len(theirs.numbers) - numbers, 2),
        len(ours.word_pairs & theirs.word_pairs) / (len(ours.word_pairs) or 1),
        2 * trigrams / (len(ours.trigrams) + len(theirs.trigrams) or 1),
        four_grams / (len(ours.four_grams) or 1),
        four_grams / (len(theirs.four_grams) or 1),
        math.log1p(theirs.length),
    )
