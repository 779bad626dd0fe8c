"""`CatalogueIndex`: a catalogue's items by their vectors and by their words."""

import math
import warnings
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from pickrank.data.arrays import EMPTY, Array
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices, Objects, members_of
from pickrank.data.hashing import Hashes, id_hashes, mix
from pickrank.data.mapping import map_parts
from pickrank.data.sparse import Matrix, Singles, Sparse, highest, matrix_of
from pickrank.signals.known_items import found_among
from pickrank.signals.word_overlap import words_of
from pickrank.signals.words import BM25_B, BM25_K1

# Up to here, a query is compared with every vector.
EXACT_ITEMS = 20_000
_SAMPLE_PER_CELL, _ROUNDS = 40, 6
# So many cells are searched that they hold this share of some queries' best hundred.
_RECALL, _QUERIES, _NEIGHBOURS = 0.97, 200, 100
_ITEMS_AT_A_TIME = 16_384
# A word that more items have is passed over, unless the query has no rarer one.
_MOST_POSTINGS = 20_000


class CatalogueIndex(BaseModel):
    """An inverted file over k-means cells, and BM25 weights. Its V items are sorted by cell.

    It holds no vector. It names items by id and content, so it stays right for those that a later
    catalogue still has.
    """

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    identities: Array = Array(np.empty(0, np.int64))
    # (K, d), (K + 1,) where each cell starts, and how many cells a query searches.
    centres: Array = EMPTY
    starts: Array = Array(np.empty(0, np.int64))
    probes: int = 0
    # (W,) sorted hashes, and (W, V) weights.
    words: Array = Array(np.empty(0, np.int64))
    postings: Sparse = Sparse()

    @classmethod
    def of(cls, catalogue: Catalogue, queries: Singles | None = None) -> Self:
        """Indexes embedded items. `queries` are some like those to come, else items stand in."""
        identities, order, cells = identities_of(catalogue), np.arange(len(catalogue.ids)), {}
        if len(order) > EXACT_ITEMS and not catalogue.contents.is_empty.all():
            vectors = catalogue.contents.matrix()
            centres = _centres(vectors)
            cell_of = np.concatenate(list(map_parts(partial(_nearest, centres), _parts(vectors))))
            order = cell_of.argsort(kind="stable")
            cells = {
                "centres": Array(centres),
                "starts": Array(cell_of[order].searchsorted(np.arange(len(centres) + 1))),
                "probes": _probes(
                    vectors if queries is None else queries, vectors, centres, cell_of
                ),
            }
        words, postings = _bm25(catalogue.contents.texts[order])
        return cls.model_validate(
            cells
            | {"identities": Array(identities[order].view(np.int64)), "words": Array(words)}
            | {"postings": Sparse.of(postings)}
        )

    def near(self, query: Singles, share: float) -> Indices:
        """Returns the places worth comparing. `share` of the items pass the request's filter."""
        if not self.probes or (probes := math.ceil(self.probes / share)) > len(self.centres) / 3:
            return np.arange(len(self.identities))
        starts, cells = self.starts.values, highest(self.centres.values @ query, probes)
        return members_of(starts[cells], starts[cells + 1] - starts[cells])

    def sharing_words(self, text: str) -> tuple[Indices, Singles]:
        """Returns the places of the items that share a word with the text, and their BM25."""
        rows = found_among(self.words.values, np.unique(np.array(words_of(text), np.int64)))
        rows, starts = rows[rows >= 0], self.postings.starts.values
        sizes = starts[rows + 1] - starts[rows]
        rows = rows[sizes <= max(_MOST_POSTINGS, sizes.min(initial=len(self.identities)))]
        spans = [slice(0), *map(slice, starts[rows].tolist(), starts[rows + 1].tolist())]
        items, weights = (
            np.concatenate([each.values[span] for span in spans])
            for each in (self.postings.columns, self.postings.values)
        )
        places, place_of = np.unique(items, return_inverse=True)
        return places, np.bincount(place_of, weights).astype(np.float32)


def identities_of(catalogue: Catalogue) -> Hashes:
    return mix(id_hashes(catalogue.ids.tolist()), catalogue.contents.keys())


def _parts(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, 1 + len(values) // _ITEMS_AT_A_TIME)


def _centres(vectors: Singles) -> Singles:
    from sklearn.cluster import KMeans

    count = 2 * math.isqrt(len(vectors))
    sample = np.random.default_rng(0).permutation(len(vectors))[: _SAMPLE_PER_CELL * count]
    fitted = KMeans(count, init="random", n_init=1, max_iter=_ROUNDS, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # Of an empty cell, which does no harm.
        centres = fitted.fit(vectors[sample]).cluster_centers_
    return np.asarray(centres / np.linalg.norm(centres, axis=1, keepdims=True).clip(1e-9))


def _nearest(centres: Singles, vectors: Singles) -> Indices:
    return np.asarray((vectors @ centres.T).argmax(axis=1))


def _probes(queries: Singles, vectors: Singles, centres: Singles, cell_of: Indices) -> int:
    needed = []
    for some in np.array_split(queries[:: 1 + len(queries) // _QUERIES], 10):
        turns = (-some @ centres.T).argsort(axis=1).argsort(axis=1)
        for own, cosines in zip(turns, some @ vectors.T, strict=True):
            needed.append(own[cell_of[highest(cosines, _NEIGHBOURS)]])
    return int(np.quantile(np.concatenate(needed), _RECALL)) + 1


def _words(texts: Objects) -> tuple[Indices, Indices]:
    bags = [words_of(text) if text else [] for text in texts]
    return np.fromiter(chain.from_iterable(bags), np.int64), np.fromiter(map(len, bags), np.int64)


def _bm25(texts: Objects) -> tuple[Indices, Matrix]:
    hashes, lengths = map(np.concatenate, zip(*map_parts(_words, _parts(texts)), strict=True))
    words, word_of = np.unique(hashes, return_inverse=True)
    item_of = np.arange(len(texts)).repeat(lengths)
    counts = matrix_of(np.ones(len(hashes)), word_of, item_of, (len(words), len(texts)))
    items = np.diff(counts.indptr)
    rarities = np.log1p((len(texts) - items + 0.5) / (items + 0.5)).repeat(items)
    damping = BM25_K1 * (1 - BM25_B + BM25_B * lengths / max(lengths.mean(), 1))
    counts.data = rarities * counts.data * (BM25_K1 + 1) / (counts.data + damping[counts.indices])
    return words, counts
