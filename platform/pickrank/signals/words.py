"""The words that a query and a candidate share, which a vector blurs: names, codes and numbers."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pickrank.data.arrays import EMPTY, Array
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.row_cache import Recent
from pickrank.encoders.parts import MAX_CHARACTERS
from pickrank.signals.signal import Signal
from pickrank.signals.word_overlap import CHARACTERS_READ, Bag, Overlap, words_of
from pickrank.system.pacing import expect, paced

_MAX_WORDS = 50_000
# The usual constants of BM25.
BM25_K1, BM25_B = 1.2, 0.75
_WIDTH = 14
_PAIRS_AT_A_TIME = 2**14
_SECONDS_PER_CHARACTER = 5e-7
_PART_STEP = CHARACTERS_READ * 3 // 4
_BYTES_PER_WORD = 100


class Words(Signal):
    """BM25, how much of each text the other covers, their numbers, and their character n-grams.

    For BM25, see Robertson and Zaragoza (2009), "The Probabilistic Relevance Framework". Each
    column is standardised, and a pair that lacks a text gets the mean, 0. Of a long candidate,
    the part counts that has the most of the query's rare words.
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
        bags = [words_of(text) for text in dict.fromkeys(train.items.texts) if text]
        counts = Counter(word for bag in bags for word in set(bag))
        common = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:_MAX_WORDS]
        unscaled = type(self)(
            texts=len(bags),
            mean_length=max(float(np.mean(list(map(len, bags)))), 1),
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

    def notes(self, lists: Lists) -> list[str]:
        if None in lists.queries.texts.tolist() or None in lists.items.texts.tolist():
            return ["the model also compares words, so it ranks better if vectors come with texts"]
        return []

    def _values(self, lists: EmbeddedLists) -> NDArray[np.float32]:
        values = np.zeros((len(lists.ids), _WIDTH), np.float32)
        with_texts = _has_texts(lists).nonzero()[0]
        for start in range(0, len(with_texts), _PAIRS_AT_A_TIME):
            members = with_texts[start : start + _PAIRS_AT_A_TIME]
            texts, rows = lists.items.texts[lists.item_of[members]].tolist(), lists.list_of[members]
            if max(map(len, texts)) > CHARACTERS_READ:
                asked = lists.queries.texts[lists.query_of[rows]]
                texts = [self._best_part(*pair) for pair in paced(zip(asked, texts, strict=True))]
            bags = self._bags(texts)
            ends = [*((rows[1:] != rows[:-1]).nonzero()[0] + 1).tolist(), len(rows)]
            starts = [0, *ends[:-1]]
            queries = self._bags(lists.queries.texts[lists.query_of[rows[starts]]].tolist())
            by_list = [
                (q, bags[start:end]) for q, start, end in zip(queries, starts, ends, strict=True)
            ]
            means, spreads = self._scaling
            values[members] = np.clip((_columns(Overlap.of(by_list)) - means) / spreads, -6, 6)
        return values

    def _best_part(self, query: str, text: str) -> str:
        if len(text) <= CHARACTERS_READ:
            return text
        last = min(len(text), MAX_CHARACTERS) - CHARACTERS_READ
        parts = [text[at : at + CHARACTERS_READ] for at in (*range(0, last, _PART_STEP), last)]
        asked, unseen = self._distinct_words(query[:CHARACTERS_READ]), self._rarity(0)

        def shared_rarity(part: str) -> float:
            shared = asked & self._distinct_words(part)
            return math.fsum(self._rarities.get(word, unseen) for word in shared)

        return max(parts, key=shared_rarity)

    def _distinct_words(self, text: str) -> frozenset[int]:
        if (words := self._recent_words.get(text)) is None:
            expect(_SECONDS_PER_CHARACTER * len(text))
            words = frozenset(words_of(text))
            self._recent_words.keep(text, words, len(text) + _BYTES_PER_WORD * len(words))
        return words

    def _bags(self, texts: list[str]) -> list[Bag]:
        starts = [text[:CHARACTERS_READ] for text in texts]
        return [self._recent.get(text) or self._new_bag(text) for text in paced(starts)]

    def _new_bag(self, text: str) -> Bag:
        expect(_SECONDS_PER_CHARACTER * len(text))
        rarities, unseen = self._rarities, self._rarity(0)
        bag = Bag.of(
            text,
            rarity=lambda word: rarities.get(word, unseen),
            saturation=lambda length: BM25_K1 * (1 - BM25_B + BM25_B * length / self.mean_length),
        )
        self._recent.keep(text, bag, len(text) + sum(map(len, bag)))
        return bag

    @cached_property
    def _recent(self) -> Recent[str, Bag]:
        return Recent()

    @cached_property
    def _recent_words(self) -> Recent[str, frozenset[int]]:
        return Recent()

    @cached_property
    def _scaling(self) -> NDArray[np.float64]:
        return np.array([self.means, self.spreads])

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


def _columns(overlap: Overlap) -> NDArray[np.float64]:
    """Returns the signal's (N, 14) columns, before they are standardised."""
    numbers, word_pairs, trigrams, four_grams = overlap.shared_grams.T
    ours, theirs = overlap.query_grams.T, overlap.text_grams.T
    columns = [
        np.log1p(overlap.bm25),
        overlap.bm25 / overlap.query_total,
        overlap.covered / overlap.query_total,
        overlap.covered / overlap.text_total,
        overlap.query_only,
        overlap.text_only,
        np.minimum(numbers, 2),
        np.minimum(ours[0] - numbers, 2),
        np.minimum(theirs[0] - numbers, 2),
        word_pairs / np.maximum(ours[1], 1),
        2 * trigrams / np.maximum(ours[2] + theirs[2], 1),
        four_grams / np.maximum(ours[3], 1),
        four_grams / np.maximum(theirs[3], 1),
        np.log1p(overlap.text_length),
    ]
    return np.array(columns).T
