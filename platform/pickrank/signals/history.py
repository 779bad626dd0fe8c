"""How a candidate compares with what its user picked before."""

import base64
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic_core import to_json
from torch import Tensor

from pickrank.data.arrays import EMPTY, Array
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices
from pickrank.data.hashing import Hashes, stable_hashes
from pickrank.data.history_entries import Entry, entries_in
from pickrank.data.lists import EmbeddedLists
from pickrank.data.whole_catalogue import catalogue_as_list
from pickrank.schema.features import Value, decoded
from pickrank.signals.feature_columns import Feature, fit_features, tags_of
from pickrank.signals.known_items import ItemKeys, KnownItems, ids_name_items
from pickrank.signals.signal import Log, Signal
from pickrank.system.pacing import expect, paced

MAX_ITEMS = 500_000
# Vectors are compared along this many of the directions in which items differ most.
_DIRECTIONS = 48
_FITTED_VECTORS = 8_192
_MOST_FEATURES = 16
_NUMBER_BINS = 5
# A token is a feature's index, times this, plus a hash of its value.
_TOKENS_PER_FEATURE = 2**24
_FEWEST_HISTORIES = 20
_OWN_WIDTH = 11
_SECONDS_PER_REPEAT = 5e-4

Tokens = NDArray[np.int32]


class _Picks(NamedTuple):
    """The H earlier picks of one list, oldest first: their identities, vectors and tokens."""

    identities: Hashes
    vectors: NDArray[np.float32]
    tokens: list[Tokens]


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
        return _OWN_WIDTH + len(self.features)

    def fit(self, train: EmbeddedLists) -> Self | None:
        if sum(history not in (None, "[]") for history in train.histories) < _FEWEST_HISTORIES:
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
        catalogue = [catalogue_as_list(log.catalogue)] if log.catalogue else []
        return self._with_items(chain(catalogue, log.lists()))

    def with_catalogue(self, catalogue: Catalogue) -> Self:
        return self._with_items([catalogue_as_list(catalogue)])

    def _with_items(self, shards: Iterable[EmbeddedLists]) -> Self:
        """Returns it with the shards' items too. Each is described as it is first met there."""
        keys, vectors, tokens = [], [], []
        met = np.empty(0, np.uint64)
        for lists in shards:
            items, firsts, _ = ItemKeys.of(lists, self.uses_ids).distinct()
            new = np.flatnonzero(~np.isin(items.identities, met))[: MAX_ITEMS - len(met)]
            met, members = np.append(met, items.identities[new]), firsts[new]
            keys.append(items[new])
            vectors.append(self._projected(lists.items.matrix())[lists.item_of[members]])
            features = lists.candidate_features
            tokens += self._tokens([features.distinct[row] for row in features.row_of[members]])
        old = np.flatnonzero(~np.isin(self.items.keys.identities, met))[: MAX_ITEMS - len(met)]
        keys.append(self.items.keys[old])
        vectors.append(self.vectors.values.reshape(-1, self.directions.values.shape[1])[old])
        tokens += map(self._tokens_of_item, old)

        items, order, _ = ItemKeys.joined(keys).distinct()
        table = {
            "vectors": np.concatenate(vectors)[order].astype(np.float16),
            "tokens": np.concatenate([np.empty(0, np.int32), *(tokens[row] for row in order)]),
            "token_starts": np.cumsum([0, *(len(tokens[row]) for row in order)]),
        }
        arrays = {name: Array(values) for name, values in table.items()}
        return self.model_copy(update={"items": KnownItems.of(items), **arrays})

    def with_vectors(
        self, lists: EmbeddedLists, encode: Callable[[list[str]], list[bytes]]
    ) -> EmbeddedLists:
        """Encodes the texts in the histories, where the signal does not know their items."""
        histories = lists.histories.copy()
        for row in np.flatnonzero(['"text":"' in (history or "") for history in histories]):
            entries = entries_in(histories[row])
            is_new = self.items.rows_by_hash(*self._hashes(entries), twins_count=False) < 0
            given = [
                entry[2] for entry, new in zip(entries, is_new, strict=True) if new and entry[2:]
            ]
            texts = [content for content in given if content["text"] and not content["embedding"]]
            for content, vector in zip(texts, encode([c["text"] for c in texts]), strict=True):
                content["embedding"] = base64.b64encode(vector).decode()
            histories[row] = to_json(entries).decode()
        return lists.with_columns(histories=histories)

    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        values = np.zeros((len(lists.ids), self.width), np.float32)
        rows = np.flatnonzero([history not in (None, "[]") for history in lists.histories])
        if not len(rows):
            return torch.from_numpy(values)
        # A known item goes by its identity in the table, so that an id and its text are one item.
        known = self.items.rows(lists, self.uses_ids)
        identities = ItemKeys.of(lists, self.uses_ids).identities
        identities[known >= 0] = self.items.keys.identities[known[known >= 0]]
        vectors = self._projected(lists.items.matrix())
        tokens = self._tokens(lists.candidate_features.distinct)
        token_row_of = lists.candidate_features.row_of
        for row in paced(rows.tolist()):
            members = slice(lists.starts[row], lists.starts[row] + lists.lengths[row])
            own_tokens = [tokens[each] for each in token_row_of[members].tolist()]
            shown = _Picks(identities[members], vectors[lists.item_of[members]], own_tokens)
            entries = entries_in(lists.histories[row])
            values[members] = self._columns(shown, self._picks(entries))
            # A new item that the user picked is described by the candidate itself. Only that
            # candidate sees the pick, so that no candidate's values depend on the others.
            if (is_repeat := known[members] < 0).any():
                is_repeat &= np.isin(shown.identities, self._hashes(entries)[0])
            for at in paced(np.flatnonzero(is_repeat).tolist()):
                expect(_SECONDS_PER_REPEAT)
                own = _Picks(shown.identities[[at]], shown.vectors[[at]], [shown.tokens[at]])
                values[members.start + at] = self._columns(own, self._picks(entries, own))[0]
        return torch.from_numpy(values)

    def _columns(self, shown: _Picks, picks: _Picks) -> NDArray[np.float64]:
        if not picks.tokens:
            return np.zeros((len(shown.tokens), self.width))
        by_field = _by_field(shown, picks, len(self.features))
        return np.hstack([_by_item_and_vector(shown, picks), by_field])

    def _picks(self, entries: list[Entry], new: _Picks | None = None) -> _Picks:
        """Describes a history's items. An unknown id is skipped, unless it is the `new` item's."""
        identities, contents = self._hashes(entries)
        rows = self.items.rows_by_hash(identities, contents, twins_count=False)
        is_kept = rows >= 0
        identities[is_kept] = self.items.keys.identities[rows[is_kept]]
        vectors = np.zeros((len(rows), self.directions.values.shape[1]), np.float32)
        vectors[is_kept] = self.vectors.values[rows[is_kept]]
        tokens = [self._tokens_of_item(row) for row in rows.tolist()]
        for index in np.flatnonzero(~is_kept).tolist():
            if new and identities[index] == new.identities[0]:
                vectors[index], tokens[index] = new.vectors[0], new.tokens[0]
            elif content := next(iter(entries[index][2:]), None):
                vector = np.frombuffer(base64.b64decode(content["embedding"] or ""), "<f4")
                if len(vector) == len(self.centre):
                    vectors[index] = self._projected(vector[None])
                tokens[index] = self._tokens([decoded(content["features"])])[0]
            else:
                continue
            is_kept[index] = True
        kept = np.flatnonzero(is_kept)
        return _Picks(identities[kept], vectors[kept], [tokens[at] for at in kept])

    def _hashes(self, entries: list[Entry]) -> tuple[Hashes, Hashes]:
        """Returns the entries' identities, and their contents' hashes, which are 0 if not given."""
        contents = np.array([entry[1] or 0 for entry in entries], np.uint64)
        by_id = [self.uses_ids and entry[0] is not None for entry in entries]
        ids = stable_hashes((entry[0] or "").encode() for entry in entries)
        return np.where(by_id, ids, contents), contents

    def _projected(self, vectors: NDArray[np.float32]) -> NDArray[np.float32]:
        along = (vectors - self.centre.values) @ self.directions.values
        return np.asarray(along / np.linalg.norm(along, axis=1, keepdims=True).clip(1e-3))

    def _tokens_of_item(self, row: int) -> Tokens:
        starts = self.token_starts.values
        return (
            self.tokens.values[starts[row] : starts[row + 1]] if row >= 0 else np.empty(0, np.int32)
        )

    def _tokens(self, items: Sequence[Mapping[str, Value]]) -> list[Tokens]:
        """Returns a token for each value of each item's features. Numbers go by their quantile."""
        tokens: list[list[int]] = [[] for _ in items]
        for index, feature in enumerate(self.features):
            values: list[Any] = [item.get(feature.name) for item in items]
            if feature.kind == "number":
                bins = (feature.ranks(feature.numbers(values)) * _NUMBER_BINS).clip(
                    max=_NUMBER_BINS - 1
                )
                values = [None if np.isnan(each) else int(each) for each in bins.tolist()]
            first = index * _TOKENS_PER_FEATURE
            for own, value in zip(tokens, values, strict=True):
                own += (
                    first + zlib.crc32(tag.encode()) % _TOKENS_PER_FEATURE for tag in tags_of(value)
                )
        return [np.array(own, np.int32) for own in tokens]


def _by_item_and_vector(shown: _Picks, picks: _Picks) -> NDArray[np.float32]:
    """Returns (N, 11) columns. Time is counted in picks, as a request's history has no times."""
    count = len(picks.identities)
    ages = np.arange(count)[::-1]
    is_same = (shown.identities[:, None] == picks.identities).astype(np.float32)
    cosines = shown.vectors @ picks.vectors.T
    # How far each pick is a rival of the candidate: milk for milk, and not for bread.
    is_rival = np.maximum(np.square(cosines.clip(0)), is_same)
    rivals_since = is_rival[:, ::-1].cumsum(axis=1)[:, ::-1] - is_rival
    times, recency = is_same.sum(axis=1), 0.9**ages
    columns = [
        np.full(len(times), np.log1p(count) / 2),
        times > 0,
        np.log1p(times),
        np.log1p(is_same @ 0.97**ages),
        2 * is_same @ 0.8**ages,
        2 * (is_same * 0.5**rivals_since).sum(axis=1),
        3 * times / (1 + is_rival.sum(axis=1)),
        np.log1p(is_rival.sum(axis=1)),
        4 * cosines.sum(axis=1) / (count + 1),
        4 * cosines @ recency / (recency.sum() + 1),
        2 * cosines.max(axis=1),
    ]
    return np.column_stack(columns)


def _by_field(shown: _Picks, picks: _Picks, features: int) -> NDArray[np.float64]:
    """Returns (N, features): for each feature, how many picks share a candidate's values."""
    picked, own = np.sort(np.concatenate(picks.tokens)), np.concatenate(shown.tokens)
    matches = picked.searchsorted(own, side="right") - picked.searchsorted(own)
    candidate_of: Indices = np.repeat(np.arange(len(shown.tokens)), list(map(len, shown.tokens)))
    cells, size = candidate_of * features + own // _TOKENS_PER_FEATURE, len(shown.tokens) * features
    shares = np.bincount(cells, matches, size) / (len(picks.identities) + 1)
    # An item with many tags would match more by chance alone.
    shares /= np.sqrt(np.bincount(cells, minlength=size).clip(1))
    return np.log1p(8 * shares).reshape(len(shown.tokens), features)
