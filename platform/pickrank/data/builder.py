"""Packing records into `Lists` as they are read, so that the records need not be kept."""

import sys
from array import array
from collections.abc import Sequence

import numpy as np

from pickrank.data.catalogue import Catalogue
from pickrank.data.contents import Content, Contents, objects
from pickrank.data.lists import Lists
from pickrank.errors import InputError, quote
from pickrank.schema.records import Item, ServedRecord, ShownList, at
from pickrank.settings import Limits

# What a shard holds at most. One shard at a time is in memory.
SHARD_LISTS = 32_768
_SHARD_CANDIDATES = 500_000
_SHARD_VECTOR_VALUES = 2**25
_SHARD_INLINE_BYTES = 2**27
_ASSUMED_DIM = 512


class DimCheck:
    """All vectors have one length: the model's, or else the first one's."""

    def __init__(self, dim: int | None, source: str = "the model takes") -> None:
        self.dim, self._source = dim, source

    def accept(self, vectors: dict[str, bytes], place: str) -> None:
        """`vectors` by their names in one record. A record that is refused sets nothing."""
        dim, source = self.dim, self._source
        for name, vector in vectors.items():
            if dim is None:
                dim, source = len(vector) // 4, f"the first vector ({at(place, name)}) has"
            elif (length := len(vector) // 4) != dim:
                problem = f"{name}.embedding: has {length} numbers, but {source} {dim}"
                raise InputError(at(place, f"{problem}; all vectors must have one length"))
        self.dim, self._source = dim, source


class ListsBuilder:
    def __init__(
        self, limits: Limits, dim: int | None = None, catalogue: Catalogue | None = None
    ) -> None:
        """`dim` is the vector length that a model needs."""
        self._limits = limits
        self._catalogue = catalogue
        self._known = catalogue.row_of if catalogue else {}
        self._dims = DimCheck(dim)
        if catalogue and catalogue.contents.dim and not dim:
            self._dims = DimCheck(catalogue.contents.dim, "the catalogue's have")
        self._start_shard()

    def _start_shard(self) -> None:
        self._queries: dict[Content, int] = {}
        # A whole number stands for that row of the catalogue.
        self._items: dict[Content | int, int] = {}
        self._inline_bytes = 0
        self._places: list[str] = []
        self._query_ids: list[str | None] = []
        self._groups: list[str | None] = []
        self._ids: list[str] = []
        self._query_of, self._lengths, self._item_of = array("q"), array("q"), array("q")
        self._timestamps, self._shown_shares, self._labels = array("d"), array("f"), array("f")
        self._base_scores: list[float | None] = []
        self._propensities: list[float | None] = []

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def is_full(self) -> bool:
        distinct = len(self._queries) + len(self._items)
        return _is_full(len(self), len(self._ids), distinct, self._dims.dim, self._inline_bytes)

    def add(self, record: ShownList, place: str = "") -> None:
        """Adds the whole record, or raises an InputError and adds none of it."""
        candidates, items = record.candidates, self._items
        self._limits.check("candidates", len(candidates), at(place, "candidates"))
        keys = [self._known.get(c.id or "") if c.is_bare else c.content for c in candidates]
        if None in keys:
            raise self._unknown(record, keys.index(None), place)
        vectors = {"query": record.query.embedding} if record.query.embedding else {}
        vectors |= {
            f"candidates[{n}]": c.embedding for n, c in enumerate(candidates) if c.embedding
        }
        self._dims.accept(vectors, place)

        self._places.append(place)
        self._query_ids.append(record.query_id)
        self._groups.append(record.group)
        self._timestamps.append(record.timestamp.timestamp() if record.timestamp else np.nan)
        self._shown_shares.append(record.shown_share if isinstance(record, ServedRecord) else 1)
        if record.query.content not in self._queries:
            self._inline_bytes += _inline_bytes(record.query)
        self._query_of.append(self._queries.setdefault(record.query.content, len(self._queries)))
        self._lengths.append(len(candidates))
        self._ids.extend(map(sys.intern, record.ids))
        self._labels.extend(record.labels)
        self._base_scores.extend([candidate.base_score for candidate in candidates])
        self._propensities.extend([candidate.propensity for candidate in candidates])
        for key, candidate in zip(keys, candidates, strict=True):
            assert key is not None
            if (row := items.get(key)) is None:
                row = items[key] = len(items)
                self._inline_bytes += _inline_bytes(candidate)
            self._item_of.append(row)

    def build(self) -> Lists:
        """The lists that were added since the last call."""
        dim, catalogue = self._dims.dim, self._catalogue
        entries = [
            catalogue.contents.entry(key) if catalogue and isinstance(key, int) else key
            for key in self._items
        ]
        uses_catalogue = any(isinstance(key, int) for key in self._items)
        lists = Lists(
            queries=Contents.of(list(self._queries), dim),
            items=Contents.of(entries, dim),  # type: ignore[arg-type]
            places=objects(self._places),
            query_ids=objects(self._query_ids),
            groups=objects(self._groups),
            timestamps=np.asarray(self._timestamps),
            shown_shares=np.asarray(self._shown_shares),
            query_of=np.asarray(self._query_of),
            lengths=np.asarray(self._lengths),
            item_of=np.asarray(self._item_of),
            ids=objects(self._ids),
            labels=np.asarray(self._labels),
            base_scores=np.array(self._base_scores, np.float64),
            propensities=np.array(self._propensities, np.float64),
            pair_scores=np.full(len(self._ids), np.nan),
            encoder=catalogue.encoder if catalogue and uses_catalogue else None,
        )
        self._start_shard()
        return lists

    def _unknown(self, record: ShownList, index: int, place: str) -> InputError:
        cause = f"the id {quote(record.ids[index])} is not in the catalogue; add it there"
        if not self._catalogue:
            cause = "has only an id, and there is no catalogue; train with --catalogue"
        cure = "or give its `text`, `image` or `embedding`"
        return InputError(at(place, f"candidates[{index}]: {cause}, {cure}"))


def fit_in_one_shard(parts: Sequence[Lists]) -> bool:
    sides = [side for lists in parts for side in (lists.queries, lists.items)]
    sources = [image.source for side in sides for image in side.images if image]
    texts = [text for side in sides for text in side.texts]
    return not _is_full(
        lists=sum(map(len, parts)),
        candidates=sum(len(lists.ids) for lists in parts),
        distinct=sum(map(len, sides)),
        dim=max(side.dim for side in sides),
        inline_bytes=sum(len(each) for each in (*sources, *texts) if each),
    )


def _is_full(
    lists: int, candidates: int, distinct: int, dim: int | None, inline_bytes: int
) -> bool:
    return (
        lists >= SHARD_LISTS
        or candidates >= _SHARD_CANDIDATES
        or distinct * (dim or _ASSUMED_DIM) >= _SHARD_VECTOR_VALUES
        or inline_bytes >= _SHARD_INLINE_BYTES
    )


def _inline_bytes(item: Item) -> int:
    return len(item.text or "") + len((item.image and item.image.source) or "")
