"""`ItemLists`: some items for each list, such as the picks in its user's history."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json, to_json

from pickrank.data.columns import (
    HASH,
    TEXT,
    VECTOR,
    Column,
    Indices,
    Kind,
    Marks,
    Rows,
    Table,
    compacted,
    factorised,
    is_none,
    members_of,
    objects,
    to_numpy,
)
from pickrank.data.contents import Contents
from pickrank.data.typed_features import FEATURES, Features
from pickrank.schema.records import NamedItem
from pickrank.system.cached import cached_property

# How many of a user's newest picks count.
HISTORY_LENGTH = 200
_NOT_GIVEN = -1


class NamedItems(Table):
    """Items by their id, by their content's hash, or by both. A hash of 0 is not known."""

    ids = Column("content", TEXT, "id")
    hashes = Column("content", HASH, "hash", default=0)
    # An item that came with its content has a text, though perhaps the empty one.
    texts = Column("content", TEXT, "text")
    embeddings = Column("content", VECTOR, "embedding")
    features = Column("content", FEATURES, "features")

    @classmethod
    def of(cls, items: Sequence[str | NamedItem]) -> Self:
        """Takes items, of which a string is an id alone."""
        named = cls.from_columns(ids=objects(i if isinstance(i, str) else i.id for i in items))
        given = {
            row: item
            for row, item in enumerate(items)
            if not isinstance(item, str) and not (item.is_bare and item.features is None)
        }
        if not given:
            return named
        contents, rows = Contents.of(list(given.values())), np.array(list(given))
        named.hashes[rows], named.embeddings[rows] = contents.keys(), contents.embeddings
        named.texts[rows] = objects(text or "" for text in contents.texts)
        features = [given[row].features if row in given else None for row in range(len(items))]
        return named.with_columns(features=Features.of(features))

    @property
    def is_described(self) -> Marks:
        return ~is_none(self.texts)


@dataclass(frozen=True, eq=False)
class ItemLists:
    """The E entries of L lists, packed end to end. The entries point to rows of `items`."""

    # (L,) each list's number of entries, or −1 if it was given none, not even an empty list.
    sizes: Indices
    item_of: Indices
    items: NamedItems

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: Rows) -> "ItemLists":
        if not len(self.item_of):
            return ItemLists(self.sizes[rows], self.item_of, self.items)
        members = members_of(self.starts[rows], self.lengths[rows])
        return self.using(self.sizes[rows], self.item_of[members], self.items)

    @classmethod
    def using(cls, sizes: Indices, item_of: Indices, items: NamedItems) -> Self:
        """Returns lists that hold only those of the items which they name."""
        used, item_of = compacted(item_of, len(items))
        return cls(sizes, item_of, items[used])

    @cached_property
    def lengths(self) -> Indices:
        return np.maximum(self.sizes, 0)

    @cached_property
    def starts(self) -> Indices:
        return np.asarray(self.lengths.cumsum() - self.lengths)

    @property
    def list_of(self) -> Indices:
        """(E,) each entry's list."""
        return np.arange(len(self)).repeat(self.lengths)

    @property
    def is_given(self) -> Marks:
        return np.asarray(self.sizes != _NOT_GIVEN)

    def with_items(self, items: NamedItems) -> "ItemLists":
        return ItemLists(self.sizes, self.item_of, items)


_NO_ITEMS, _NO_ENTRIES = NamedItems.from_columns(ids=objects([])), np.empty(0, np.int64)


def _packed(lists: Sequence[Sequence[Any] | None]) -> tuple[Indices, list[Any]]:
    sizes = np.fromiter((_NOT_GIVEN if each is None else len(each) for each in lists), np.int64)
    return sizes, [entry for each in lists if each for entry in each]


class _Histories(Kind[ItemLists]):
    """A list's history, oldest first.

    In JSON an entry is `[id, content hash]`, of which either may be null. If the user gave the
    item's content, a third part holds its `text`, `embedding` and `features`. In Arrow a list has
    its entries' rows, and the items are a table of their own.
    """

    def array(self, values: Sequence[Sequence[str | NamedItem] | None]) -> ItemLists:
        sizes, entries = _packed([each and each[-HISTORY_LENGTH:] for each in values])
        if not entries:
            return ItemLists(sizes, _NO_ENTRIES, _NO_ITEMS)
        if set(map(type, entries)) == {str}:
            ids, item_of = factorised(entries)
            return ItemLists(sizes, item_of, NamedItems.from_columns(ids=objects(ids)))
        return ItemLists(sizes, np.arange(len(entries)), NamedItems.of(entries))

    def filled(self, count: int, value: Any) -> ItemLists:
        return ItemLists(np.full(count, _NOT_GIVEN), _NO_ENTRIES, _NO_ITEMS)

    def joined(self, parts: Sequence[ItemLists]) -> ItemLists:
        sizes = np.concatenate([part.sizes for part in parts])
        if not (parts := [part for part in parts if len(part.item_of)]):
            return ItemLists(sizes, _NO_ENTRIES, _NO_ITEMS)
        firsts = np.cumsum([0, *(len(part.items) for part in parts)])
        item_of = np.concatenate(
            [p.item_of + first for p, first in zip(parts, firsts, strict=False)]
        )
        return ItemLists(sizes, item_of, NamedItems.joined([part.items for part in parts]))

    def is_missing(self, values: ItemLists) -> Marks:
        return ~values.is_given

    def to_arrow(self, name: str, values: ItemLists) -> dict[str, pa.Array]:
        offsets = pa.array(np.append(0, values.lengths.cumsum()), pa.int32())
        rows = pa.array(values.item_of, pa.int32())
        return {name: pa.ListArray.from_arrays(offsets, rows, mask=pa.array(~values.is_given))}

    def from_arrow(self, name: str, table: pa.Table) -> ItemLists | None:
        """Returns the lists without their items, which the caller then adds."""
        if name not in table.column_names:
            return None
        if not pa.types.is_list(table[name].type):  # Up to version 4, prepared data has JSON.
            return self.from_json(table[name].to_pylist())
        sizes = pc.list_value_length(table[name]).fill_null(_NOT_GIVEN)
        sizes, rows = (to_numpy(a).astype(np.int64) for a in (sizes, pc.list_flatten(table[name])))
        return ItemLists(sizes, rows, _NO_ITEMS)

    def to_json(self, values: ItemLists) -> list[Any]:
        entries = objects(self._entries(values.items))[values.item_of]
        spans = zip(values.starts.tolist(), values.sizes.tolist(), strict=True)
        return [None if n < 0 else history_json(entries[at : at + n]) for at, n in spans]

    def from_json(self, values: Sequence[str | None]) -> ItemLists:
        sizes, entries = _packed([each and from_json(each) for each in values])
        distinct, item_of = factorised(
            (*entry[:2], *(map(entry[2].get, _CONTENT) if entry[2:] else ())) for entry in entries
        )
        contents = [entry[2:] or (None,) * len(_CONTENT) for entry in distinct]
        items = NamedItems.from_columns(
            ids=objects(entry[0] for entry in distinct),
            hashes=HASH.array([entry[1] or 0 for entry in distinct]),
            texts=objects((entry[2] or "") if entry[2:] else None for entry in distinct),
            embeddings=objects(each[1] and base64.b64decode(each[1]) for each in contents),
            features=FEATURES.from_json([each[2] for each in contents]),
        )
        return ItemLists(sizes, item_of, items)

    def _entries(self, items: NamedItems) -> Iterable[str]:
        contents = zip(items.texts, items.embeddings, FEATURES.to_json(items.features), strict=True)
        for id_, key, content in zip(items.ids, items.hashes.tolist(), contents, strict=True):
            text, vector, features = content
            if text is None:
                yield entry_json(id_, key or None)
            else:
                parts = text, vector and base64.b64encode(vector).decode(), features
                yield to_json([id_, key, dict(zip(_CONTENT, parts, strict=True))]).decode()


class _Unshown(_Histories):
    """The candidates that `top_n` cut, by their features. Their JSON is a list of those."""

    def _entries(self, items: NamedItems) -> Iterable[str]:
        return (features or "{}" for features in FEATURES.to_json(items.features))

    def from_json(self, values: Sequence[str | None]) -> ItemLists:
        sizes, entries = _packed([each and from_json(each) for each in values])
        features = FEATURES.from_json([to_json(entry).decode() for entry in entries])
        return ItemLists(sizes, np.arange(len(entries)), NamedItems.from_columns(features=features))


_CONTENT = "text", "embedding", "features"
HISTORIES, UNSHOWN = _Histories(), _Unshown()


def entry_json(id_: str | None, content_hash: int | None) -> str:
    return to_json([id_, content_hash]).decode()


def history_json(entries: Iterable[str]) -> str:
    """Joins entries that are each JSON already."""
    return f"[{','.join(entries)}]"
