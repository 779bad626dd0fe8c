"""The one in-memory form of many lists: columns, with each distinct text or vector held once."""

import hashlib
import sys
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pickrank.data.encoders import ModelPin
from pickrank.data.records import Item, ShownList, at
from pickrank.errors import InputError
from pickrank.model.packed import spans
from pickrank.settings import Limits

Indices = NDArray[np.int64]
Strings = NDArray[np.object_]


@dataclass(frozen=True)
class Contents:
    """V distinct queries or candidates.

    texts: (V,) str or None. vectors: (V, d) unit rows; a row of zeros is not embedded yet.
    """

    texts: Strings
    vectors: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: Indices) -> "Contents":
        return Contents(self.texts[rows], self.vectors[rows])

    @property
    def embedded(self) -> NDArray[np.bool_]:
        return np.asarray(self.vectors.any(axis=1))

    @property
    def unembedded(self) -> Indices:
        return np.flatnonzero(~self.embedded)

    @property
    def textless(self) -> NDArray[np.bool_]:
        return np.array([text is None for text in self.texts], dtype=bool)

    def keys(self) -> NDArray[np.uint64]:
        """(V,) hashes of the text, else of the vector, that are the same in every run."""
        pairs = zip(self.texts, self.vectors, strict=True)
        return stable_hashes(v.tobytes() if text is None else text.encode() for text, v in pairs)


@dataclass(frozen=True)
class Lists:
    """L lists of C candidates in all, packed end to end in the order shown."""

    queries: Contents
    items: Contents
    # (L,)
    places: Strings  # where each came from, for messages
    query_ids: Strings
    groups: Strings
    timestamps: NDArray[np.float64]  # seconds since 1970; NaN if not given
    query_of: Indices
    lengths: Indices
    # (C,)
    item_of: Indices
    ids: Strings
    labels: NDArray[np.float32]
    base_scores: NDArray[np.float64]  # NaN if not given
    # The model that turned the texts into vectors, once one has.
    encoder: ModelPin | None = None

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def dim(self) -> int:
        return int(self.queries.vectors.shape[1])

    @cached_property
    def starts(self) -> Indices:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def list_of(self) -> Indices:
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def offers_choice(self) -> NDArray[np.bool_]:
        """(L,) whether the list prefers some candidate to another, and so teaches something."""
        differs = self.labels != self.labels[self.starts][self.list_of]
        return np.bincount(self.list_of[differs], minlength=len(self)) > 0

    def members(self, rows: Indices) -> Indices:
        """Where those lists' candidates stand among all candidates."""
        return spans(torch.tensor(self.starts[rows]), torch.tensor(self.lengths[rows]))[0].numpy()

    def __getitem__(self, rows: Indices) -> "Lists":
        """Those lists, with only the contents that they use."""
        members = self.members(rows)
        queries, query_of = np.unique(self.query_of[rows], return_inverse=True)
        items, item_of = np.unique(self.item_of[members], return_inverse=True)
        per_list = ("places", "query_ids", "groups", "timestamps", "lengths")
        return replace(
            self,
            queries=self.queries[queries],
            items=self.items[items],
            query_of=query_of,
            item_of=item_of,
            **{name: getattr(self, name)[rows] for name in per_list},
            **{name: getattr(self, name)[members] for name in ("ids", "labels", "base_scores")},
        )

    def sample(self, lists: int, candidates: int) -> "Lists":
        """A fixed random choice of at most that many lists, and about that many candidates."""
        rows = np.random.default_rng(0).permutation(len(self))[:lists]
        before = np.cumsum(self.lengths[rows]) - self.lengths[rows]
        return self[rows[before < candidates]]

    def with_choice(self) -> "Lists":
        keep = self.offers_choice
        return self if keep.all() else self[np.flatnonzero(keep)]

    def refuse(self, queries: NDArray[np.bool_], candidates: NDArray[np.bool_], why: str) -> None:
        """Raises an InputError for the first marked query, (L,), or else candidate, (C,)."""
        if queries.any():
            raise InputError(at(self.places[queries.argmax()], f"query: {why}"))
        if candidates.any():
            row = self.list_of[first := candidates.argmax()]
            raise InputError(at(self.places[row], f"candidates[{first - self.starts[row]}]: {why}"))

    def fingerprint(self) -> str:
        """A hash of what training sees, whatever the file's format."""
        digest = hashlib.sha256()
        columns: list[NDArray[Any]] = [
            self.queries.keys()[self.query_of],
            self.items.keys()[self.item_of],
            stable_hashes((group or "").encode() for group in self.groups),
            np.nan_to_num(self.timestamps, nan=np.inf),
            np.nan_to_num(self.base_scores, nan=np.inf),
            self.lengths,
            self.labels,
        ]
        for column in columns:
            digest.update(column.tobytes())
        return digest.hexdigest()


def stable_hashes(values: Iterable[bytes]) -> NDArray[np.uint64]:
    digests = b"".join(hashlib.blake2b(value, digest_size=8).digest() for value in values)
    return np.frombuffer(digests, "<u8")


def strings(values: Iterable[str | None]) -> Strings:
    return np.fromiter(values, dtype=object)


_Distinct = dict[tuple[str | None, bytes | None], int]


class ListsBuilder:
    """Packs records as they are read, so that the records themselves need not be kept."""

    def __init__(self, limits: Limits, dim: int | None = None) -> None:
        """`dim` is the vector length that a model needs. Without it, the first vector sets it."""
        self._limits = limits
        self._dim, self._dim_source = dim, "the model takes"
        self._queries: _Distinct = {}
        self._items: _Distinct = {}
        self._places: list[str] = []
        self._query_ids: list[str | None] = []
        self._groups: list[str | None] = []
        self._ids: list[str] = []
        self._query_of, self._lengths, self._item_of = array("q"), array("q"), array("q")
        self._timestamps, self._base_scores, self._labels = array("d"), array("d"), array("f")

    def add(self, record: ShownList, place: str = "") -> None:
        """Adds the whole record, or raises an InputError and adds none of it."""
        self._limits.check("candidates", len(record.candidates), at(place, "candidates"))
        self._check_dim(record, place)
        self._places.append(place)
        self._query_ids.append(record.query_id)
        self._groups.append(record.group)
        self._timestamps.append(record.timestamp.timestamp() if record.timestamp else np.nan)
        self._query_of.append(_row(self._queries, record.query))
        self._lengths.append(len(record.candidates))
        self._ids.extend(map(sys.intern, record.ids))
        self._labels.extend(record.labels)
        for candidate in record.candidates:
            self._item_of.append(_row(self._items, candidate))
            self._base_scores.append(
                np.nan if candidate.base_score is None else candidate.base_score
            )

    def build(self) -> Lists:
        return Lists(
            queries=self._contents(self._queries),
            items=self._contents(self._items),
            places=strings(self._places),
            query_ids=strings(self._query_ids),
            groups=strings(self._groups),
            timestamps=np.asarray(self._timestamps),
            query_of=np.asarray(self._query_of),
            lengths=np.asarray(self._lengths),
            item_of=np.asarray(self._item_of),
            ids=strings(self._ids),
            labels=np.asarray(self._labels),
            base_scores=np.asarray(self._base_scores),
        )

    def _check_dim(self, record: ShownList, place: str) -> None:
        dim, source = self._dim, self._dim_source
        for index, item in enumerate([record.query, *record.candidates]):
            if item.embedding is None or (length := len(item.embedding) // 4) == dim:
                continue
            name = f"candidates[{index - 1}]" if index else "query"
            if dim is not None:
                problem = f"{name}.embedding: has {length} numbers, but {source} {dim}"
                raise InputError(at(place, f"{problem}; all vectors must have one length"))
            dim, source = length, f"the first vector ({at(place, name)}) has"
        self._dim, self._dim_source = dim, source

    def _contents(self, distinct: _Distinct) -> Contents:
        vectors = np.zeros((len(distinct), self._dim or 0), np.float32)
        for row, (_, embedding) in enumerate(distinct):
            if embedding is not None:
                vectors[row] = np.frombuffer(embedding, "<f4")
        return Contents(strings(text for text, _ in distinct), vectors)


def _row(distinct: _Distinct, item: Item) -> int:
    return distinct.setdefault((item.text, item.embedding), len(distinct))
