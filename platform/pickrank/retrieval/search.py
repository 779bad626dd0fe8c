"""`Search`: the items of a catalogue that are nearest to a query, by vector and by word."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices, Marks
from pickrank.data.sparse import Singles, highest
from pickrank.retrieval.index import CatalogueIndex, identities_of
from pickrank.signals.known_items import found_among


class Allowed(NamedTuple):
    """The rows of the catalogue that one request may get."""

    # (V,) those that pass its filter, and their share. None if it has no filter.
    passing: Marks | None
    share: float
    banned: Indices

    def best(self, rows: Indices, scores: Singles, count: int) -> Indices:
        """Returns the best allowed rows. A row of −1 is no item."""
        is_kept = rows >= 0 if self.passing is None else (rows >= 0) & self.passing[rows]
        rows, scores = rows[is_kept], scores[is_kept]
        some = highest(scores, count + len(self.banned))
        if len(self.banned):
            some = some[~np.isin(rows[some], self.banned)]
        return rows[some[highest(scores[some], count)]]


@dataclass(frozen=True)
class _Part:
    index: CatalogueIndex
    # For each of its places: the catalogue's row or −1, and the vector.
    rows: Indices
    vectors: Singles


class Search:
    """Searches the stored index, and a small one of the items that are newer than that."""

    def __init__(self, catalogue: Catalogue, stored: CatalogueIndex | None) -> None:
        identities = identities_of(catalogue)
        order = identities.argsort()

        def part(index: CatalogueIndex) -> _Part:
            found = found_among(identities[order], index.identities.values.view(np.uint64))
            rows = np.where(found < 0, -1, order[found])
            return _Part(index, rows, catalogue.contents[rows].matrix())

        self._parts = [part(stored)] if stored else []
        is_new = np.ones(len(identities) + 1, bool)
        for each in self._parts:
            is_new[each.rows] = False
        if len(new := np.flatnonzero(is_new[:-1])):
            self._parts.append(part(CatalogueIndex.of(catalogue[new])))

    def by_vector(self, query: Singles, allowed: Allowed, count: int) -> Indices:
        return self._best(lambda p: p.index.near(query, p.vectors, allowed.share), allowed, count)

    def by_words(self, text: str, allowed: Allowed, count: int) -> Indices:
        return self._best(lambda part: part.index.sharing_words(text), allowed, count)

    def _best(
        self, search: Callable[[_Part], tuple[Indices, Singles]], allowed: Allowed, count: int
    ) -> Indices:
        found: Iterable[tuple[Indices, Singles]] = map(search, self._parts)
        rows, scores = zip(
            *((p.rows[at], s) for p, (at, s) in zip(self._parts, found, strict=True)), strict=True
        )
        if len(self._parts) == 1:
            return allowed.best(rows[0], scores[0], count)
        # Each index weighs words by its own items, so each gives its own best.
        own = [
            allowed.best(*each, count // (1 + 2 * n))
            for n, each in enumerate(zip(rows, scores, strict=True))
        ]
        return np.concatenate(own)
