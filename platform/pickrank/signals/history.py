"""How a candidate compares with what its user picked before."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pickrank.data.arrays import EMPTY, Array
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices, Marks, is_none, objects
from pickrank.data.hashing import Hashes, id_hashes
from pickrank.data.item_lists import NamedItems
from pickrank.data.lists import EmbeddedLists
from pickrank.data.typed_features import Features
from pickrank.data.whole_catalogue import catalogue_as_list
from pickrank.encoders.embedder import as_matrix
from pickrank.signals.feature_columns import Feature, fit_features
from pickrank.signals.known_items import ItemKeys, KnownItems, ids_name_items
from pickrank.signals.likeness import OWN_WIDTH, TOKENS_PER_FEATURE, Described, Runs, likeness
from pickrank.signals.signal import Log, Signal
from pickrank.system.cached import cached_property

MAX_ITEMS = 500_000
# Vectors are compared along this many of the directions in which items differ most.
_DIRECTIONS = 48
_FITTED_VECTORS = 8_192
_MOST_FEATURES = 16
_NUMBER_BINS = 5
_FEWEST_HISTORIES = 20


class History(Signal):
    """The user's own picks of this item, and its likeness to their picks, by vector and by field.

    A history names items, so the signal keeps a short description of every item that training saw.
    It keeps nothing of any user.
    """

    name: ClassVar[str] = "history"

    uses_ids: bool = True
    features: tuple[Feature, ...] = ()
    # (d,) the items' mean vector, and (d, k) the directions.
    centre: Array = EMPTY
    directions: Array = EMPTY
    # The V items, their (V, k) unit vectors along the directions, their features' (T,) tokens, and
    # (V + 1,) where each item's tokens start.
    items: KnownItems = KnownItems()
    vectors: Array = EMPTY
    tokens: Array = EMPTY
    token_starts: Array = EMPTY

    @property
    def width(self) -> int:
        return OWN_WIDTH + len(self.features)

    def fit(self, train: EmbeddedLists) -> Self | None:
        if train.has_history.sum() < _FEWEST_HISTORIES:
            return None
        vectors = train.items[train.item_of[:: 1 + len(train.item_of) // _FITTED_VECTORS]].matrix()
        centre = vectors.mean(axis=0)
        _, directions = np.linalg.eigh((vectors - centre).T @ (vectors - centre))
        return type(self)(
            uses_ids=ids_name_items(train),
            features=fit_features(train.candidate_features, 0, _MOST_FEATURES),
            centre=Array(centre),
            directions=Array(directions[:, -_DIRECTIONS:]),
        )

    def learn(self, log: Log) -> Self:
        catalogue = [self._items_of(catalogue_as_list(log.catalogue))] if log.catalogue else []
        return self._with_items(chain(catalogue, log.map(self._items_of)))

    def with_catalogue(self, catalogue: Catalogue) -> Self:
        return self._with_items([self._items_of(catalogue_as_list(catalogue))])

    def _items_of(self, lists: EmbeddedLists) -> tuple[ItemKeys, Described]:
        items, firsts, _ = ItemKeys.of(lists, self.uses_ids).distinct()
        return items, self._candidates(lists, firsts, items.identities)

    def _with_items(self, parts: Iterable[tuple[ItemKeys, Described]]) -> Self:
        """Returns it with those items too. Each is described as it is first met there."""
        keys, described = [], []
        met = np.empty(0, np.uint64)
        for items, descriptions in parts:
            new = np.flatnonzero(~np.isin(items.identities, met))[: MAX_ITEMS - len(met)]
            met = np.append(met, items.identities[new])
            keys.append(items[new])
            described.append(descriptions[new])
        old = np.flatnonzero(~np.isin(self.items.keys.identities, met))[: MAX_ITEMS - len(met)]
        items, order, _ = ItemKeys.joined([*keys, self.items.keys[old]]).distinct()
        table = Described.joined([*described, self._table[old]])[order]
        return type(self)(
            uses_ids=self.uses_ids,
            features=self.features,
            centre=self.centre,
            directions=self.directions,
            items=KnownItems.of(items),
            vectors=Array(table.vectors.astype(np.float16)),
            tokens=Array(table.tokens.values),
            token_starts=Array(np.append(0, table.tokens.lengths.cumsum())),
        )

    def with_vectors(
        self, lists: EmbeddedLists, encode: Callable[[list[str]], list[bytes]]
    ) -> EmbeddedLists:
        """Encodes the texts in the histories, where the signal does not know their items."""
        picks = lists.histories.items
        if not (is_wanted := picks.texts.astype(bool)).any():
            return lists
        is_wanted &= is_none(picks.embeddings) & (self._found(picks)[1] < 0)
        embeddings = picks.embeddings.copy()
        embeddings[is_wanted] = objects(encode(picks.texts[is_wanted].tolist()))
        picks = picks.with_columns(embeddings=embeddings)
        return lists.with_columns(histories=lists.histories.with_items(picks))

    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        if not lists.has_history.any():
            return torch.zeros(len(lists.ids), self.width)
        # A known item goes by its identity in the table, so that an id and its text are one item.
        known = self.items.rows(lists, self.uses_ids)
        identities = ItemKeys.of(lists, self.uses_ids).identities
        identities[known >= 0] = self.items.keys.identities[known[known >= 0]]
        shown = self._candidates(lists, np.arange(len(known)), identities)
        picks, is_described = self._picks(lists.histories.items)
        entries = Runs(lists.histories.item_of, lists.histories.lengths)
        is_kept, candidates = (
            is_described[entries.values],
            Runs(np.arange(len(known)), lists.lengths),
        )
        values = likeness(shown, candidates, picks, entries.where(is_kept), len(self.features))

        # A new item that the user picked is described by the candidate itself. Only that
        # candidate sees the pick, so that no candidate's values depend on the others.
        if (known < 0).any() and not is_kept.all():
            new = np.flatnonzero((known < 0) & np.isin(identities, picks.identities[~is_described]))
            own = entries[lists.list_of[new]]
            candidate_of = new.repeat(own.lengths)
            is_own = picks.identities[own.values] == identities[candidate_of]
            rows = np.where(
                is_own & ~is_described[own.values], len(picks) + candidate_of, own.values
            )
            seen = Runs(rows, own.lengths).where(is_own | is_described[own.values])
            alone, both = Runs(new, np.ones_like(new)), Described.joined([picks, shown])
            values[new] = likeness(shown, alone, both, seen, len(self.features))
        return torch.from_numpy(values)

    def _candidates(self, lists: EmbeddedLists, members: Indices, identities: Hashes) -> Described:
        vectors = self._projected(lists.items.matrix())[lists.item_of[members]]
        return Described(identities, vectors, self._tokens(lists.candidate_features[members]))

    def _picks(self, picks: NamedItems) -> tuple[Described, Marks]:
        """Describes the items of some histories, and marks those of which anything is known."""
        identities, rows = self._found(picks)
        is_known, dim = rows >= 0, len(self.centre)
        others = picks[np.flatnonzero(~is_known)]
        has_vector = np.array([len(each or "") == 4 * dim for each in others.embeddings], bool)
        vectors = np.zeros((len(others), self.directions.values.shape[1]), np.float32)
        if has_vector.any():
            given = others.embeddings[has_vector].tolist()
            vectors[has_vector] = self._projected(as_matrix(given, len(given)))
        described = self._table[rows[is_known]]
        if len(others):
            unknown = Described(identities[~is_known], vectors, self._tokens(others.features))
            order = np.argsort(~is_known, kind="stable").argsort()
            described = Described.joined([described, unknown])[order]
        return described, is_known | picks.is_described

    def _found(self, picks: NamedItems) -> tuple[Hashes, Indices]:
        """Returns the items' identities, and their rows in the table."""
        by_id = ~is_none(picks.ids) & self.uses_ids
        identities = np.where(by_id, id_hashes(id_ or "" for id_ in picks.ids), picks.hashes)
        return identities, self.items.rows_by_hash(identities, picks.hashes, twins_count=False)

    @cached_property
    def _table(self) -> Described:
        vectors = self.vectors.values.reshape(-1, self.directions.values.shape[1])
        lengths = np.diff(self.token_starts.values).astype(np.int64)
        tokens = Runs(self.tokens.values.astype(np.int32), lengths)
        return Described(self.items.keys.identities, vectors, tokens)

    def _projected(self, vectors: NDArray[np.float32]) -> NDArray[np.float32]:
        along = (vectors - self.centre.values) @ self.directions.values
        return np.asarray(along / np.linalg.norm(along, axis=1, keepdims=True).clip(1e-3))

    def _tokens(self, given: Features) -> Runs:
        """Returns a token for each value of each row's features. Numbers go by their quantile."""
        rows, tokens = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for index, feature in enumerate(self.features):
            if feature.kind == "number":
                ranks = feature.ranks(given.numbers(feature.name))
                own = np.flatnonzero(~np.isnan(ranks))
                word_of = np.minimum(ranks[own] * _NUMBER_BINS, _NUMBER_BINS - 1).astype(np.int64)
                words = list(map(str, range(_NUMBER_BINS)))
            else:
                words, own, word_of = given.tags(feature.name)
            hashes = np.fromiter((zlib.crc32(word.encode()) for word in words), np.int64)
            rows.append(own)
            tokens.append((index * TOKENS_PER_FEATURE + hashes % TOKENS_PER_FEATURE)[word_of])
        row_of = np.concatenate(rows)
        in_order = np.concatenate(tokens)[row_of.argsort(kind="stable")].astype(np.int32)
        return Runs(in_order, np.bincount(row_of, minlength=len(given)))
