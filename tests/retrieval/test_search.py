import math

import numpy as np
import pytest

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import objects
from pickrank.data.contents import Contents
from pickrank.retrieval.index import CatalogueIndex
from pickrank.retrieval.search import Allowed, Search

NONE_BANNED = np.empty(0, np.int64)


def catalogue_of(vectors, texts=None):
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    texts = objects(texts or [None] * len(vectors))
    contents = Contents.from_columns(embeddings=objects(map(bytes, vectors)), texts=texts)
    return Catalogue(objects(map(str, range(len(vectors)))), contents)


@pytest.mark.parametrize("every", [1, 50])
def test_the_cells_hold_nearly_all_of_the_exact_best_also_under_a_filter(monkeypatch, every):
    monkeypatch.setattr("pickrank.retrieval.index.EXACT_ITEMS", 100)
    random = np.random.default_rng(0)
    points = (
        random.normal(size=(50, 16))[random.integers(50, size=10_050)]
        + random.normal(size=(10_050, 16)) / 2
    )
    catalogue, passing = catalogue_of(points[50:]), np.arange(10_000) % every == 0
    index = CatalogueIndex.of(catalogue)
    search, allowed = Search(catalogue, index), Allowed(passing, 1 / every, NONE_BANNED)
    recalls = []
    for query in points[:50].astype(np.float32):
        exact = np.argsort(-np.where(passing, catalogue.contents.matrix() @ query, -np.inf))[:100]
        recalls.append(np.isin(exact, search.by_vector(query, allowed, 100)).mean())
    assert 0 < index.probes < len(index.centres) / 5
    assert np.mean(recalls) >= 0.95


def test_bm25_is_the_textbooks():
    texts = ["red lamp", "red red chair with legs", "blue lamp shade", "table"]
    places, scores = CatalogueIndex.of(catalogue_of(np.eye(4), texts)).sharing_words(
        "Red lamp, oak"
    )

    def bm25(words):
        counts, damping = map(words.count, ("red", "lamp")), 1.2 * (0.25 + 0.75 * len(words) / 2.75)
        return sum(math.log(1 + 2.5 / 2.5) * n * 2.2 / (n + damping) for n in counts)

    assert places.tolist() == [0, 1, 2]
    assert scores == pytest.approx([bm25(text.split()) for text in texts[:3]], rel=2e-3)


def test_an_index_of_an_older_catalogue_finds_todays_items():
    index = CatalogueIndex.of(catalogue_of(np.eye(3), ["lamp", "chair", "desk"]))
    search = Search(
        catalogue_of(np.eye(4), ["sofa", "chair", "desk", "lamp"])[np.array([3, 1, 0])], index
    )
    found = {
        w: search.by_words(w, Allowed(None, 1, NONE_BANNED), 9).tolist()
        for w in ("lamp", "chair", "sofa", "desk")
    }
    assert found == {"lamp": [0], "chair": [1], "sofa": [2], "desk": []}
