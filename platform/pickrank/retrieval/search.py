"""`Search`: the items of a catalogue that are nearest to a query, by vector and by word."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices, Marks
from pickrank.data.mapped_vectors import MappedVectors
from pickrank.data.sparse import Singles, highest
from pickrank.retrieval.index import CatalogueIndex, identities_of
from pickrank.signals.known_items import found_among


class Allowed(NamedTuple):
    """The rows of the catalogue that one request may get."""

    # (V,) those that pass its filter, and their share. None if it has no filter.
    passing: Marks | None
    share: float
    banned: Indices

    def pass_filter(self, rows: Indices) -> Marks:
        """A row of −1 is no item."""
        return rows >= 0 if self.passing is None else (rows >= 0) & self.passing[rows]

    def best(self, rows: Indices, scores: Singles, count: int) -> Indices:
        """Returns the best allowed rows."""
        is_kept = self.pass_filter(rows)
        rows, scores = rows[is_kept], scores[is_kept]
        some = highest(scores, count + len(self.banned))
        if len(self.banned):
            some = some[~np.isin(rows[some], self.banned)]
        return rows[some[highest(scores[some], count)]]


@dataclass(frozen=True)
class _Part:
    index: CatalogueIndex
    # For each of its places: the catalogue's row, or −1.
    rows: Indices


class Search:
    """Searches the stored index, and a small one of the items that are newer than that."""

    def __init__(self, catalogue: Catalogue, stored: CatalogueIndex | None) -> None:
        identities = identities_of(catalogue)
        order = identities.argsort()

        def part(index: CatalogueIndex) -> _Part:
            found = found_among(identities[order], index.identities.values.view(np.uint64))
            return _Part(index, np.where(found < 0, -1, order[found]))

        self._vectors = MappedVectors.of(catalogue.contents.embeddings)
        self._parts = [part(stored)] if stored else []
        is_new = np.ones(len(identities) + 1, bool)
        for each in self._parts:
            is_new[each.rows] = False
        if len(new := np.flatnonzero(is_new[:-1])):
            self._parts.append(part(CatalogueIndex.of(catalogue[new])))

    def by_vector(self, query: Singles, allowed: Allowed, count: int) -> Indices:
        near = (part.rows[part.index.near(query, allowed.share)] for part in self._parts)
        rows = np.concatenate([each[allowed.pass_filter(each)] for each in near])
        return allowed.best(rows, self._vectors.cosines(query, rows), count)

    def by_words(self, text: str, allowed: Allowed, count: int) -> Indices:
        # Each index weighs words by its own items, so each gives its own best.
        found = []
        for part, share in zip(self._parts, (1, 3), strict=False):
            places, scores = part.index.sharing_words(text)
            found.append(allowed.best(part.rows[places], scores, count // share))
        return np.concatenate(found)
