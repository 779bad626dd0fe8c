"""Recognising an item again, in another list or in a request, by its id or by its content."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.arrays import Array
from pickrank.data.columns import Indices, is_none
from pickrank.data.hashing import Hashes
from pickrank.data.lists import EmbeddedLists, Lists

UNKNOWN = -1
# Ids name items if they have at most this many contents each, on average. Texts do get edited.
_CONTENTS_PER_ID = 1.5
_SKETCH_DIM = 4
_SAME_SKETCH = 1e-4


@dataclass(frozen=True)
class ItemKeys:
    """What N items are recognised by.

    Attributes:
        identities: (N,) a hash of the id, or of the content where there is no id to trust.
        contents: (N,) a hash of the text, image, vector or features.
        sketches: (N, 4) projections of the vector. Unlike a hash, they survive rounding.
    """

    identities: Hashes
    contents: Hashes
    sketches: NDArray[np.float32]

    @classmethod
    def of(cls, lists: EmbeddedLists, uses_ids: bool) -> Self:
        """Returns the keys of the lists' C candidates."""
        by_id = uses_ids & lists.has_own_ids[lists.list_of]
        sketches = sketches_of(lists.items.matrix().reshape(len(lists.items), -1))
        identities = np.where(by_id, lists.id_hashes, lists.content_keys)
        return cls(identities, lists.content_keys, sketches[lists.item_of])

    @classmethod
    def joined(cls, parts: list["ItemKeys"]) -> Self:
        return cls(
            np.concatenate([part.identities for part in parts]),
            np.concatenate([part.contents for part in parts]),
            np.concatenate([part.sketches for part in parts]),
        )

    def __getitem__(self, rows: Indices) -> "ItemKeys":
        return ItemKeys(self.identities[rows], self.contents[rows], self.sketches[rows])

    def __len__(self) -> int:
        return len(self.identities)

    def distinct(self) -> tuple["ItemKeys", Indices, Indices]:
        """Returns each item once, sorted, with the row where it first is, and each row's item."""
        _, firsts, item_of = np.unique(self.identities, return_index=True, return_inverse=True)
        return self[firsts], firsts, item_of


class KnownItems(BaseModel):
    """The keys of the V rows of a signal's table, sorted by identity."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    # The hashes are stored as signed numbers, which every reader of safetensors takes.
    identities: Array = Array(np.empty(0, np.int64))
    contents: Array = Array(np.empty(0, np.int64))
    sketches: Array = Array(np.empty((0, _SKETCH_DIM), np.float32))

    @classmethod
    def of(cls, keys: ItemKeys) -> Self:
        return cls(
            identities=Array(keys.identities.view(np.int64)),
            contents=Array(keys.contents.view(np.int64)),
            sketches=Array(keys.sketches),
        )

    def __len__(self) -> int:
        return len(self.identities)

    @property
    def keys(self) -> ItemKeys:
        identities, contents = (
            each.values.view(np.uint64) for each in (self.identities, self.contents)
        )
        return ItemKeys(identities, contents, self.sketches.values)

    def rows(self, lists: EmbeddedLists, uses_ids: bool, twins_count: bool = False) -> Indices:
        """Returns (C,) each candidate's row, or `UNKNOWN`.

        A candidate with no id is found by its content. With `twins_count`, so is one with a new id.
        """
        if not len(self):
            return np.full(len(lists.ids), UNKNOWN)
        by_id = (uses_ids & lists.has_own_ids)[lists.list_of]
        rows = found_among(self.identities.values.view(np.uint64), lists.id_hashes)
        sought = (~by_id | ((rows == UNKNOWN) & twins_count)).nonzero()[0]
        if not len(sought):
            return rows
        # Only these need their content's hash, which takes longer.
        items, item_of = lists.items, lists.item_of[sought]
        if len(sought) < len(items):
            items, item_of = items[item_of], np.arange(len(sought))
        contents = items.keys()[item_of]
        identities = np.where(by_id[sought], lists.id_hashes[sought], contents)
        rows[sought] = found = self.rows_by_hash(identities, contents, twins_count)
        # A client may send the vector of a text that was trained on, or round a vector anew.
        is_vector = is_none(items.inputs)[item_of] & (found == UNKNOWN)
        if is_vector.any():
            sketches = sketches_of(items[item_of[is_vector]].matrix())
            rows[sought[is_vector]] = self._rows_by_sketch(sketches)
        return rows

    def rows_by_hash(self, identities: Hashes, contents: Hashes, twins_count: bool) -> Indices:
        own = self.keys
        rows = found_among(own.identities, identities)
        sought = np.flatnonzero((rows == UNKNOWN) & (twins_count | (identities == contents)))
        if len(self) and len(sought):
            order, ordered = self._by_content
            places = found_among(ordered, contents[sought])
            rows[sought] = np.where(places == UNKNOWN, UNKNOWN, order[places])
        return rows

    def differ_in_vectors(self, other: "KnownItems") -> bool:
        """Whether the two have items in common, and nearly all of those have another vector."""
        rows = found_among(other.keys.identities, self.keys.identities)
        distances = np.abs(self.sketches.values[rows >= 0] - other.sketches.values[rows[rows >= 0]])
        return len(distances) >= 5 and bool((distances.max(axis=1) > 0.01).mean() > 0.9)

    def _rows_by_sketch(self, sketches: NDArray[np.float32]) -> Indices:
        order, ordered = self._by_sketch
        near = ordered.searchsorted(sketches[:, :1]) + np.arange(-2, 2)
        rows = order[near.clip(0, len(order) - 1)]
        distances = np.abs(self.sketches.values[rows] - sketches[:, None]).max(axis=2)
        nearest = rows[np.arange(len(rows)), distances.argmin(axis=1)]
        return np.where(distances.min(axis=1) < _SAME_SKETCH, nearest, UNKNOWN)

    @cached_property
    def _by_content(self) -> tuple[Indices, Hashes]:
        order = self.keys.contents.argsort(kind="stable")
        return order, self.keys.contents[order]

    @cached_property
    def _by_sketch(self) -> tuple[Indices, NDArray[np.float32]]:
        order = self.sketches.values[:, 0].argsort(kind="stable")
        return order, self.sketches.values[order, 0]


def ids_name_items(lists: Lists) -> bool:
    """Whether an id means the same item in every list. In some logs it is only "a", "b" or "c"."""
    has_id = lists.has_own_ids[lists.list_of]
    # An item with only features may have other values in every list.
    contents = np.where(lists.items.is_empty[lists.item_of], 0, lists.content_keys)
    ids = lists.id_hashes[has_id]
    return len(np.unique(ids ^ contents[has_id])) <= _CONTENTS_PER_ID * len(np.unique(ids))


def items_recur(lists: EmbeddedLists, uses_ids: bool) -> bool:
    """Whether a fifth of the candidates or more are items that several other lists show too."""
    _, _, item_of = ItemKeys.of(lists, uses_ids).distinct()
    return bool((np.bincount(item_of)[item_of] >= 4).mean() >= 0.2)


def sketches_of(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(vectors @ _directions(vectors.shape[1]), np.float32)


@lru_cache
def _directions(dim: int) -> NDArray[np.float32]:
    return np.random.RandomState(0).standard_normal((dim, _SKETCH_DIM)).astype(np.float32)


def found_among(ordered: NDArray[Any], wanted: NDArray[Any]) -> Indices:
    """Returns where each wanted value stands among the sorted ones, or `UNKNOWN`."""
    if not len(ordered):
        return np.full(len(wanted), UNKNOWN)
    places = ordered.searchsorted(wanted)
    return np.where(ordered.take(places, mode="clip") == wanted, places, UNKNOWN)
