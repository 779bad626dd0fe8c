"""`Retriever`: gives a list without candidates the union of several sources' best items.

Training, evaluation and serving all call this, so a model is calibrated on what it will rank.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pickrank.data.best_parts import with_best_parts
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices, Marks, Objects, compacted, objects
from pickrank.data.hashing import id_hashes
from pickrank.data.histories import without_histories
from pickrank.data.lists import LIST_COLUMNS, EmbeddedLists
from pickrank.data.packing import catalogue_rows
from pickrank.data.row_cache import Recent
from pickrank.data.sparse import Singles, each_row
from pickrank.retrieval.index import CatalogueIndex
from pickrank.retrieval.narrowing import matching, wishes_of
from pickrank.retrieval.search import Allowed, Search
from pickrank.schema.wishes import Wishes
from pickrank.signals.pick_table import PickTable
from pickrank.signals.together import Together, weighted_histories
from pickrank.system.pacing import paced


class Depths(NamedTuple):
    """How many items each source gives."""

    vectors: int
    words: int
    own: int
    ease: int
    followers: int
    like_history: int
    popular: int


_BY_QUERY, _BY_HISTORY = Depths(50, 50, 15, 15, 10, 0, 15), Depths(0, 0, 70, 60, 40, 15, 50)
# For a model that was trained without queries, and so cannot weigh other sources against one.
_BY_QUERY_ALONE = Depths(50, 50, 0, 20, 20, 0, 0)
# A catalogue of so few items, or a filter that leaves so few, needs no source.
_FEW_ITEMS = 150
_PICKS_IN_VECTOR = 10


class _Popular(NamedTuple):
    """A table's view of the catalogue: each of its items' rows, and all rows by popularity."""

    table: PickTable
    rows: Indices
    order: Indices
    places: Indices


class Retriever:
    """Retrieves from one embedded catalogue."""

    def __init__(
        self,
        catalogue: Catalogue,
        index: CatalogueIndex | None,
        together: Together | None,
        reads_queries: bool,
        features: Collection[str] = (),
    ) -> None:
        self._all, self._catalogue, self._index = catalogue, catalogue.current, index
        self.together = together or Together()
        self._reads_queries, self._features = reads_queries, features
        self._popular: dict[int, _Popular] = {}
        self._filters = Recent[str, tuple[Marks, float]]()

    def with_picks(self, together: Together | None) -> "Retriever":
        """Returns one with other picks, which shares all that was made of the catalogue."""
        other = object.__new__(Retriever)
        other.__dict__ = self.__dict__ | {"together": together or Together(), "_popular": {}}
        return other

    def warm(self) -> None:
        self._popular_by(self.together.table)
        if self._has_contents:
            self._search  # noqa: B018

    def lists(
        self, short: EmbeddedLists, at_least: int = 0, is_wanted: Marks | None = None
    ) -> EmbeddedLists:
        """Returns the lists with their candidates, most popular first.

        The picks that no source gave come last, and are withheld. So are all picks of a list that
        is not wanted.
        """
        histories, found = short.histories, [np.empty(0, np.int64)] * len(short)
        is_known = histories.items.is_described | (
            catalogue_rows(histories.items.ids, self._all) >= 0
        )
        known = np.bincount(histories.list_of, is_known[histories.item_of], len(short))
        short = without_histories(short, short.has_history & (known == 0))
        wanted = np.arange(len(short)) if is_wanted is None else np.flatnonzero(is_wanted)
        for table, rows, own in self.together.tables(short[wanted]):
            for row, items in zip(wanted[rows], self._found(table, own, at_least), strict=True):
                found[row] = items
        return with_best_parts(self._written_out(short, found))

    def _found(self, table: PickTable, lists: EmbeddedLists, at_least: int) -> list[Indices]:
        popular, histories = self._popular_by(table), lists.histories
        earlier = catalogue_rows(histories.items.ids, self._catalogue)[histories.item_of]
        taste, need = weighted_histories(table, lists)
        linked = (
            each_row(each)
            for each in (taste, taste @ table.ease.matrix, need @ table.followers.matrix)
        )
        queries, is_empty, found = lists.queries.matrix(), lists.queries.is_empty, []
        rows = zip(
            wishes_of(lists), lists.query_of.tolist(), zip(*linked, strict=True), strict=True
        )
        for row, (wishes, query, by_history) in enumerate(paced(rows)):
            own = earlier[histories.starts[row] :][: histories.lengths[row]]
            allowed, depths = self._allowed(wishes, own), _BY_HISTORY
            if not is_empty[query] or wishes.like:
                depths = _BY_QUERY if self._reads_queries else _BY_QUERY_ALONE
            parts, count = [np.empty(0, np.int64)], max(_FEW_ITEMS, at_least)
            if allowed.share * len(self._catalogue) > count:
                # A long reply needs deeper sources, and not only more of what is popular.
                depths = Depths(*(depth * max(1, at_least // 50) for depth in depths))
                for (columns, values), depth in zip(by_history, depths[2:5], strict=True):
                    parts.append(allowed.best(popular.rows[columns], values, depth))
                if not is_empty[query]:
                    parts += self._by_query(
                        queries[query], lists.queries.texts[query], allowed, depths
                    )
                if depths.like_history and self._has_contents and (own >= 0).any():
                    mean = (
                        self._catalogue.contents[own[own >= 0][-_PICKS_IN_VECTOR:]]
                        .matrix()
                        .mean(axis=0)
                    )
                    parts.append(self._search.by_vector(mean, allowed, depths.like_history))
                count = depths.popular
            items = np.unique(np.concatenate([*parts, _first(popular.order, allowed, count)]))
            if (lacking := max(at_least, 10) - len(items)) > 0:
                others = allowed._replace(banned=np.append(allowed.banned, items))
                items = np.append(items, _first(popular.order, others, lacking))
            found.append(items[popular.places[items].argsort()])
        return found

    def _by_query(
        self, vector: Singles, text: str | None, allowed: Allowed, depths: Depths
    ) -> list[Indices]:
        if not self._has_contents:
            return []
        near = self._search.by_vector(vector, allowed, depths.vectors)
        return [near, self._search.by_words(text, allowed, depths.words)] if text else [near]

    def _allowed(self, wishes: Wishes, earlier: Indices) -> Allowed:
        ids = [*(wishes.exclude or ()), wishes.like]
        if self.together.allows_repeats:
            earlier = earlier[:0]
        else:
            ids += wishes.earlier
        banned = np.append(earlier, catalogue_rows(objects(ids), self._catalogue))
        if not wishes.filter:
            return Allowed(None, 1, banned[banned >= 0])
        if (held := self._filters.get(key := repr(wishes.filter))) is None:
            items = self._catalogue
            passing = matching(wishes.filter, items.ids, items.contents.features, self._features)
            self._filters.keep(key, held := (passing, passing.mean()), len(key) + len(passing))
        return Allowed(*held, banned[banned >= 0])

    def _written_out(self, short: EmbeddedLists, found: list[Indices]) -> EmbeddedLists:
        catalogue, ids, rows = self._all, list[Objects](), list[Indices]()
        labels, withheld = [], []
        for items, start, length in zip(found, short.starts, short.lengths, strict=True):
            own = slice(start, start + length)
            picks, offered = short.ids[own][short.labels[own] > 0], catalogue.ids[items]
            is_picked = np.fromiter(map(set(picks).__contains__, offered), bool, len(offered))
            missed = objects(sorted(set(picks).difference(offered[is_picked])))
            # A list must have a candidate, and one that is not picked if it is to prefer any.
            added = np.append(missed, objects([""])) if is_picked.all() else missed
            ids += offered, added
            rows += items, catalogue_rows(added, catalogue).clip(0)
            unpicked = np.nan if np.isnan(short.labels[start]) else 0
            labels.append(np.where(np.append(is_picked, added != ""), 1, unpicked))
            withheld.append(np.arange(len(labels[-1])) >= len(offered))
        used, item_of = compacted(np.concatenate(rows), len(catalogue.ids))
        columns = {c.name: short.columns[c.name] for c in LIST_COLUMNS if c.level == "list"}
        columns["ids"] = np.concatenate(ids)
        columns["labels"] = np.concatenate(labels).astype(np.float32)
        columns["withheld"] = np.concatenate(withheld).astype(np.float32)
        lengths = np.fromiter(map(len, labels), np.int64)
        return replace(
            short, items=catalogue.contents[used], item_of=item_of, lengths=lengths, columns=columns
        )

    def _popular_by(self, table: PickTable) -> _Popular:
        if id(table) not in self._popular:
            own = table.rows(self._id_hashes)
            rows = np.full(len(table), -1)
            rows[own[own >= 0]] = np.flatnonzero(own >= 0)
            order = np.argsort(-np.append(table.popularity, 0)[own], kind="stable")
            self._popular[id(table)] = _Popular(table, rows, order, order.argsort())
        return self._popular[id(table)]

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_popular": {}}

    @cached_property
    def _id_hashes(self) -> np.ndarray:
        return id_hashes(self._catalogue.ids.tolist())

    @cached_property
    def _has_contents(self) -> bool:
        contents = self._catalogue.contents
        return bool((~contents.is_empty | contents.features.has_any).any())

    @cached_property
    def _search(self) -> Search:
        return Search(self._catalogue, self._index)


def _first(order: Indices, allowed: Allowed, count: int) -> Indices:
    """Returns the first allowed rows of an order, and reads little more of it than it must."""
    length = 2 * (count + len(allowed.banned))
    while True:
        some = order[:length]
        some = some if allowed.passing is None else some[allowed.passing[some]]
        some = some[~np.isin(some, allowed.banned)] if len(allowed.banned) else some
        if len(some) >= count or length >= len(order):
            return some[:count]
        length *= 8
