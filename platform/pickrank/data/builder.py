"""Packing records into `Lists` as they are read, so that the records need not be kept."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Column, objects
from pickrank.data.contents import Content, Contents, content_of, inline_bytes
from pickrank.data.lists import LIST_COLUMNS, Lists
from pickrank.errors import InputError, quote
from pickrank.schema.parsing import at
from pickrank.schema.records import Candidate, IdsAlone, Record, ShownList
from pickrank.settings import Limits
from pickrank.system.pacing import paced

# What a shard holds at most. One shard at a time is in memory.
SHARD_LISTS = 32_768
SHARD_CANDIDATES = 500_000
_SHARD_VECTOR_VALUES = 2**25
_SHARD_INLINE_BYTES = 2**27
_ASSUMED_DIM = 512
# The columns to which a list gives values, even if its candidates are only ids.
_READ_COLUMNS = [c for c in LIST_COLUMNS if c.read or (c.field and c.level == "list")]


class DimCheck:
    """Checks that all vectors have one length: the model's, or else the first one's."""

    def __init__(self, dim: int | None, source: str = "the model takes") -> None:
        self.dim, self._source = dim, source

    def accept(self, vectors: dict[str, bytes], place: str) -> None:
        """Checks one record's vectors, given by their names. A refused record sets no length."""
        dim, source = self.dim, self._source
        for name, vector in vectors.items():
            if dim is None:
                dim, source = len(vector) // 4, f"the first vector ({at(place, name)}) has"
            elif (length := len(vector) // 4) != dim:
                problem = f"{name}.embedding: has {length} numbers, but {source} {dim}"
                raise InputError(at(place, f"{problem}; all vectors must have one length"))
        self.dim, self._source = dim, source


class ListsBuilder:
    """Collects checked records or requests, and gives them back as `Lists`, a shard at a time."""

    def __init__(
        self, limits: Limits, dim: int | None = None, catalogue: Catalogue | None = None
    ) -> None:
        """`dim` is the vector length that a model needs. Bare ids are found in `catalogue`."""
        self._limits = limits
        self._catalogue = catalogue
        self._catalogue_rows = catalogue.row_of if catalogue else {}
        self._dims = DimCheck(dim)
        if catalogue and not dim and catalogue.contents.dim:
            self._dims = DimCheck(catalogue.contents.dim, "the catalogue's have")
        self._start_shard()

    def _start_shard(self) -> None:
        # The row of each distinct content. A whole number stands for that row of the catalogue.
        self._queries: dict[Content, int] = {}
        self._items: dict[Content | int, int] = {}
        self._inline_bytes = 0
        self._query_of, self._item_of, self._lengths = array("q"), array("q"), array("q")
        self._places: list[str] = []
        given = [column for column in LIST_COLUMNS if column.field or column.read]
        self._values: dict[Column[Any], list[Any]] = {column: [] for column in given}

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def is_full(self) -> bool:
        distinct = len(self._queries) + len(self._items)
        return _is_full(len(self), len(self._item_of), distinct, self._dims.dim, self._inline_bytes)

    def add(self, record: ShownList, place: str = "") -> None:
        """Adds the whole record, or raises an InputError and adds none of it.

        A list of the whole catalogue is added in short form; see `whole_catalogue.py`.
        """
        shown = _short_form(record) if record.is_whole_catalogue else record
        query, candidates = record.query, shown.candidates
        self._limits.check("candidates", len(candidates), at(place, "candidates"))
        vectors = {"query": query.embedding} if query.embedding else {}
        keys: Sequence[Content | int] | None = _catalogue_rows(shown, self._catalogue)
        if keys is None:
            keys = [self._key(candidate, record, place) for candidate in paced(candidates)]
            given = ((index, c.embedding) for index, c in enumerate(candidates) if c.embedding)
            vectors |= {f"candidates[{index}]": vector for index, vector in given}
        self._dims.accept(vectors, place)

        self._places.append(place)
        self._lengths.append(len(candidates))
        for column, values in self._values.items():
            values.extend(column.values_in(record if column.level == "list" else shown))
        self._inline_bytes += len(self._values[Lists.histories][-1] or "")
        if content_of(query) not in self._queries:
            self._inline_bytes += inline_bytes(query.text, query.image, query.features)
        self._query_of.append(self._queries.setdefault(content_of(query), len(self._queries)))
        for key, candidate in zip(keys, candidates, strict=True):
            if key not in self._items:
                self._items[key] = len(self._items)
                self._inline_bytes += inline_bytes(candidate.text, candidate.image, None)
        self._inline_bytes += sum(
            map(len, filter(None, self._values[Lists.features][-len(keys) :]))
        )
        self._item_of.extend(map(self._items.__getitem__, keys))

    def unknown_ids(self, record: ShownList) -> list[str]:
        """Returns the ids of the candidates that neither the record nor the catalogue describes."""
        unlisted = (c for c in record.candidates if c.id not in self._catalogue_rows)
        return [str(c.id) for c in unlisted if c.is_bare and c.features is None]

    def _key(self, candidate: Candidate, record: ShownList, place: str) -> Content | int:
        """Returns a candidate's row of the catalogue, or else its content."""
        row = self._catalogue_rows.get(candidate.id)  # type: ignore[arg-type]
        if not candidate.is_bare:
            # Its own features stay out, so that an item whose price changes is still held once.
            features = None
            if self._catalogue and row is not None:
                features = self._catalogue.contents.features[row]
            return candidate.text, candidate.image, candidate.embedding, features, None
        if row is not None:
            return row
        if candidate.features is None:
            raise self.unknown_id_error(record, str(candidate.id), place)
        return content_of(candidate)

    def build(self) -> Lists:
        """Returns the lists that were added since the last call."""
        items, encoder = [], None
        for key in self._items:
            if isinstance(key, int):
                assert self._catalogue is not None
                key, encoder = self._catalogue.contents.row(key), self._catalogue.encoder
            items.append(key)
        columns = {c.name: c.kind.array(values) for c, values in self._values.items()}
        lists = Lists(
            queries=Contents.of(list(self._queries)),
            items=Contents.of(items),
            query_of=np.asarray(self._query_of),
            item_of=np.asarray(self._item_of),
            lengths=np.asarray(self._lengths),
            columns=columns | {"places": objects(self._places)},
            encoder=encoder,
        )
        self._start_shard()
        return lists

    def unknown_id_error(self, record: ShownList, id_: str, place: str) -> InputError:
        cause = f"the id {quote(id_)} is not in the catalogue; add it there"
        if not self._catalogue:
            cause = "has only an id, and there is no catalogue; train with --catalogue"
        cure = "or give its `text`, `image`, `embedding` or `features`"
        return InputError(at(place, f"candidates[{record.ids.index(id_)}]: {cause}, {cure}"))


def list_of_ids(record: ShownList, catalogue: Catalogue) -> Lists | None:
    """Returns what a builder gives for one list of the catalogue's ids, without its loops.

    That is the fastest kind of request. For any other list, it returns None.
    """
    if (rows := _catalogue_rows(record, catalogue)) is None:
        return None
    columns = {c.name: c.kind.array(c.values_in(record)) for c in _READ_COLUMNS}
    return Lists(
        queries=Contents.of([content_of(record.query)]),
        items=catalogue.contents[np.array(rows)],
        query_of=np.zeros(1, np.int64),
        item_of=np.arange(len(rows)),
        lengths=np.array([len(rows)]),
        columns=columns,
        encoder=catalogue.encoder,
    )


def _catalogue_rows(record: ShownList, catalogue: Catalogue | None) -> list[int] | None:
    """Returns the candidates' rows, if each is nothing but an id of the catalogue."""
    if catalogue and isinstance(record.candidates, IdsAlone):
        with suppress(KeyError):
            return list(map(catalogue.row_of.__getitem__, record.ids))
    return None


def _short_form(record: ShownList) -> ShownList:
    """Returns a list of the record's picks, and then one candidate for all the other items."""
    picks = list(dict.fromkeys(record.chosen or ())) if isinstance(record, Record) else []
    candidates = [Candidate.model_construct(id=id_, text=id_) for id_ in [*picks, ""]]
    return type(record).model_construct(query=record.query, candidates=candidates, chosen=picks)


def fit_in_one_shard(parts: Sequence[Lists]) -> bool:
    sides = [side for lists in parts for side in (lists.queries, lists.items)]
    return not _is_full(
        lists=sum(map(len, parts)),
        candidates=sum(len(lists.ids) for lists in parts),
        distinct=sum(map(len, sides)),
        dim=max(side.dim for side in sides),
        text_bytes=sum(side.inline_bytes for side in sides),
    )


def _is_full(lists: int, candidates: int, distinct: int, dim: int | None, text_bytes: int) -> bool:
    return (
        lists >= SHARD_LISTS
        or candidates >= SHARD_CANDIDATES
        or distinct * (dim or _ASSUMED_DIM) >= _SHARD_VECTOR_VALUES
        or text_bytes >= _SHARD_INLINE_BYTES
    )
