"""Texts as arrays of words and n-grams, and what one text shares with each of many others."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CHARACTERS_READ = 1_000

_TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+")
# Words are cut to this length, which joins most forms of a word in any language.
_STEM = 6
# The kinds of n-gram: numbers, pairs of words, and runs of three and of four characters.
_KINDS = 4
_ODD = np.uint64(0x9E3779B97F4A7C15)
# Every bag has this word, which weighs nothing, so that no bag is empty.
_LAST_WORD = 2.0**32

Floats = NDArray[np.float64]


class Bag(NamedTuple):
    """A text as what it is compared by. The arrays are held as bytes, which join fastest.

    Attributes:
        words: (W, 3) float64, sorted: each distinct word's hash, its rarity and its BM25 weight.
        grams: (G,) uint64, sorted: each distinct n-gram's hash, with its kind in the lowest bits.
        sizes: (8,) float64: W, G, the n-grams of each kind, the rarities' sum, and the length.
    """

    words: bytes
    grams: bytes
    sizes: bytes

    @classmethod
    def of(
        cls, text: str, rarity: Callable[[int], float], saturation: Callable[[int], float]
    ) -> "Bag":
        """`saturation` gives BM25's constant for a text of some length."""
        tokens = _tokens(text)
        words = _hashes(tokens)
        constant, rows = saturation(len(words)), []
        for word, count in sorted(Counter(words).items()):
            rare = rarity(word)
            rows.append((word, rare, rare * count / (count + constant)))
        numbers = [word for word, token in zip(words, tokens, strict=True) if token[0].isdigit()]
        by_kind = [
            np.array(numbers, np.uint64),
            np.array([first << 32 | second for first, second in pairwise(words)], np.uint64),
            _runs(f" {' '.join(tokens)} ", 3),
            # Without spaces, so that "photo shop" is like "photoshop".
            _runs("".join(tokens), 4),
        ]
        kinds = np.arange(_KINDS, dtype=np.uint64).repeat(list(map(len, by_kind)))
        hashes = np.concatenate(by_kind) * _ODD
        grams = np.sort((hashes ^ hashes >> 32) << 2 | kinds)
        grams = np.append(grams[:1], grams[1:][grams[1:] != grams[:-1]])
        counts = np.bincount((grams & 3).view(np.int64), minlength=_KINDS).tolist()
        sizes = len(rows) + 1, len(grams), *counts, sum(row[1] for row in rows) or 1.0, len(words)
        return cls(
            *(
                each.tobytes()
                for each in (np.array([*rows, (_LAST_WORD, 0, 0)]), grams, np.array(sizes))
            )
        )


class Overlap(NamedTuple):
    """What N texts have, and share with their query. A kind of n-gram is a column of (N, 4)."""

    # (N,) each: BM25, the rarity of the shared words, and that of each side's rarest other word.
    bm25: Floats
    covered: Floats
    query_only: Floats
    text_only: Floats
    shared_grams: Floats
    query_grams: Floats
    text_grams: Floats
    # (N,) each: the rarity of all of each side's words, and the text's length in words.
    query_total: Floats
    text_total: Floats
    text_length: Floats

    @classmethod
    def of(cls, lists: Sequence[tuple[Bag, Sequence[Bag]]]) -> "Overlap":
        """Compares each query with its texts, and joins the results in order."""
        table = np.concatenate([_compared(query, texts) for query, texts in lists])
        shared, ours, theirs = table[:, :8], table[:, 8:16], table[:, 16:]
        bm25, covered, query_only, text_only = shared.T[:4]
        grams = shared[:, 4:], ours[:, 2:6], theirs[:, 2:6]
        totals = ours[:, 6], theirs[:, 6], theirs[:, 7]
        return cls(bm25, covered, query_only, text_only, *grams, *totals)


def words_of(text: str) -> list[int]:
    """Returns a hash of each word's stem, so that a model stores no word."""
    return _hashes(_tokens(text))


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(text[:CHARACTERS_READ].casefold())


def _hashes(tokens: list[str]) -> list[int]:
    # 2.0 and 2 are one number.
    stems = (t.removesuffix(".0") if t[0].isdigit() else t[:_STEM] for t in tokens)
    return [zlib.crc32(stem.encode()) for stem in stems]


def _runs(text: str, length: int) -> NDArray[np.uint64]:
    """Returns a hash of each run of so many characters."""
    characters = np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.uint64)
    count = max(len(characters) - length + 1, 0)
    hashes = characters[:count]
    for offset in range(1, length):
        hashes = hashes * _ODD + characters[offset : offset + count]
    return hashes


def _compared(query: Bag, texts: Sequence[Bag]) -> Floats:
    """Returns (N, 24): eight columns of what is shared, the query's sizes, and the text's."""
    words, grams, sizes = map(b"".join, zip(*texts, strict=True))
    table = np.empty((len(texts), 24))
    table[:, 8:16], table[:, 16:] = np.frombuffer(query.sizes), np.frombuffer(sizes).reshape(-1, 8)
    lengths = table[:, 16:18].astype(np.int64)
    word_ends, gram_ends = lengths.cumsum(axis=0).T
    word_starts = word_ends - lengths[:, 0]

    ours, theirs = np.frombuffer(query.words).reshape(-1, 3), np.frombuffer(words).reshape(-1, 3)
    places = ours[:, 0].searchsorted(theirs[:, 0])
    is_shared = ours[:, 0][places] == theirs[:, 0]
    table[:, 0] = np.add.reduceat(theirs[:, 2] * is_shared, word_starts)
    table[:, 1] = np.add.reduceat(theirs[:, 1] * is_shared, word_starts)
    table[:, 3] = np.maximum.reduceat(theirs[:, 1] * ~is_shared, word_starts)
    shared, lacking = is_shared.nonzero()[0], ours[:, 1:2].repeat(len(texts), axis=1)
    lacking[places[shared], word_ends.searchsorted(shared, "right")] = 0
    table[:, 2] = lacking.max(axis=0)

    own, other = np.frombuffer(query.grams, np.uint64), np.frombuffer(grams, np.uint64)
    # A table of one part of each hash rules most n-grams out, faster than a search does.
    may_be_shared = np.zeros(2**16, bool)
    may_be_shared[own.view(np.uint16)[1::4]] = True
    shared = may_be_shared.take(other.view(np.uint16)[1::4]).nonzero()[0]
    found = other[shared]
    is_shared = own.take(own.searchsorted(found), mode="clip") == found
    cells = _KINDS * gram_ends.searchsorted(shared, "right") + (found & 3).view(np.int64)
    table[:, 4:8] = np.bincount(cells, is_shared, _KINDS * len(texts)).reshape(-1, _KINDS)
    return table
