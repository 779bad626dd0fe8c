"""What earlier queries picked: how near a query is to those that picked each item."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from pickrank.data.arrays import EMPTY, Array
from pickrank.data.columns import Indices, Objects, members_of
from pickrank.data.folds import PARENTS, View
from pickrank.data.hashing import Hashes, stable_hashes
from pickrank.data.lists import EmbeddedLists
from pickrank.data.row_cache import RowCache
from pickrank.encoders.embedder import as_matrix
from pickrank.signals.known_items import ItemKeys, KnownItems
from pickrank.signals.lowest_hashes import LowestHashes
from pickrank.signals.pick_signal import PickSignal
from pickrank.signals.signal import Log, is_seen

# The most distinct queries, and pairs of a query and its pick, that are remembered.
MAX_QUERIES = 8_192
_MAX_PAIRS = 32_768
# The regression has a weight for each query and item, so only the most picked items get one.
_MAX_WEIGHTS = 2**22
# The widths of two kernels on the cosine: one that sees only near neighbours, and a smooth one.
_NARROW, _WIDE = 0.05, 0.5
_RIDGE = 0.3
_QUERIES_AT_A_TIME = 256
# Up to here, a query is compared with all the items at once, and is then ready when it recurs.
_FEW_ITEMS = 300


@dataclass(frozen=True)
class _Picks:
    """P picks, each of an item for a query, in a fold. `counts` says how many each stands for."""

    queries: Hashes
    items: ItemKeys
    folds: Indices
    counts: NDArray[np.float64]


class Memory(PickSignal):
    """Nearest neighbours and a kernel ridge regression, from a query to the items that were picked.

    Both learn an item from a handful of picks, where the head's network needs hundreds. The
    regression also sees which queries did not pick it, and so tells near classes apart.
    """

    name: ClassVar[str] = "memory"
    twins_count: ClassVar[bool] = True

    # (d,) the mean query. Cosines are taken around it, since some encoders' are all above 0.7.
    centre: Array = EMPTY
    # (Q, d) unit vectors around the centre, as float16.
    queries: Array = EMPTY
    # (P, 3) each pair's query, item and number of picks, sorted by item.
    pairs: Array = EMPTY
    # (R,) the items that the regression predicts, and its (Q, R) weights.
    predicted: Array = EMPTY
    weights: Array = EMPTY

    @property
    def width(self) -> int:
        return 6

    def fit(self, train: EmbeddedLists) -> Self | None:
        fitted = super().fit(train)
        if fitted is None or len(np.unique(train.queries.keys())) < 2:
            return None
        centre = train.queries.matrix().mean(axis=0)
        return fitted.model_copy(update={"centre": Array(centre)})

    def collect(self, log: Log) -> Callable[[View], Self]:
        queries, parts = LowestHashes(MAX_QUERIES), []
        for own_picks, own_queries in log.map(partial(_picks_of, self.uses_ids)):
            parts.append(own_picks)
            queries.merge(own_queries)
        centred = self._centred(queries.of(queries.hashes)).half().numpy()
        vectors = dict(zip(queries.hashes.tolist(), centred, strict=True))
        if log.folds.adds_to_parent and len(self.pairs):
            parts.append(self._as_picks(vectors, log.folds.fading))
        picks = _Picks(
            np.concatenate([part.queries for part in parts]),
            ItemKeys.joined([part.items for part in parts]),
            np.concatenate([part.folds for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )
        is_kept = np.isin(picks.queries, np.fromiter(vectors, np.uint64))
        return lambda view: self._of(
            picks, np.flatnonzero(is_kept & (view[picks.folds] > 0)), vectors
        )

    def look_up(self, lists: EmbeddedLists, rows: Indices) -> NDArray[np.float32]:
        values, is_known = np.zeros((len(rows), self.width), np.float32), rows >= 0
        if not is_known.all():
            # An item that nothing has picked must be judged by its content: its cosine counts more.
            values[:, -1] = 4 * lists.cosines.numpy() * ~is_known
        query_of = lists.query_of[lists.list_of]
        for start in range(0, len(lists.queries), _QUERIES_AT_A_TIME):
            end = start + _QUERIES_AT_A_TIME
            members = (is_known & (query_of >= start) & (query_of < end)).nonzero()[0]
            if not len(members):
                continue
            nearest, density, predicted = self._recalled(
                lists.queries.embeddings[start:end], query_of[members] - start, rows[members]
            )
            columns = [2 * nearest, np.log1p(density) / 10, 4 * predicted]
            columns.append(np.log1p(50 * np.maximum(predicted, 0)) / 2)
            values[members, 0], values[members, 1:-1] = 1, np.array(columns).T
        return values

    def _recalled(self, queries: Objects, query_of: Indices, rows: Indices) -> NDArray[np.float32]:
        """Returns (3, C): `_for_every_item` of some pairs of a query and an item."""
        if len(self.items) <= max(_FEW_ITEMS, 8 * len(rows) / len(queries)):
            return np.asarray(self._remembered(queries)[query_of, :, rows].T)
        pair_queries, counts, starts = self._by_item
        cosines = self._centred(as_matrix(queries, len(queries))) @ self._queries.T
        lengths = np.diff(starts, append=len(counts))[rows]
        pairs, firsts = members_of(starts[rows], lengths), lengths.cumsum() - lengths
        of_pairs = cosines.numpy()[query_of.repeat(lengths), pair_queries[pairs]]
        values = np.zeros((3, len(rows)), np.float32)
        values[0] = np.maximum.reduceat(of_pairs, firsts)
        values[1] = np.add.reduceat(np.exp(of_pairs / _NARROW) * counts[pairs], firsts)
        kernel, weights = _kernel(cosines).numpy(), self._weights_by_item
        columns = self.predicted.values.searchsorted(rows)
        known = np.flatnonzero(self.predicted.values.take(columns, mode="clip") == rows)
        for some in np.array_split(known, 1 + len(known) * kernel.shape[1] // 2**17):
            values[2, some] = np.vecdot(kernel[query_of[some]], weights[columns[some]])
        return values

    def _remembered(self, queries: Objects) -> NDArray[np.float32]:
        """Returns `_for_every_item` of (L,) vectors as bytes. Recurring ones have it ready."""

        def compute(rows: Indices | slice) -> NDArray[np.float32]:
            vectors = as_matrix(queries[rows], len(queries[rows]))
            return self._for_every_item(self._centred(vectors)).reshape(len(vectors), -1)

        return self._by_query.rows(queries.tolist(), compute).reshape(len(queries), 3, -1)

    def _for_every_item(self, queries: Tensor) -> NDArray[np.float32]:
        """Returns (L, 3, V): the nearest pick's cosine, the picks' density, and the regression."""
        query_of, counts, starts = self._by_item
        cosines = queries @ self._queries.T
        of_pairs = cosines.numpy().take(query_of, axis=1)
        values = np.zeros((len(queries), 3, len(self.items)), np.float32)
        values[:, 0] = np.maximum.reduceat(of_pairs, starts, axis=1)
        values[:, 1] = np.add.reduceat(np.exp(of_pairs / _NARROW) * counts, starts, axis=1)
        predicted = _kernel(cosines) @ torch.from_numpy(self.weights.values)
        values[:, 2, self.predicted.values] = predicted.numpy()
        return values

    def _of(self, picks: _Picks, seen: Indices, vectors: dict[int, NDArray[np.float16]]) -> Self:
        """Returns the signal that remembers those of the picks."""
        if not len(seen):
            return type(self)(uses_ids=self.uses_ids, centre=self.centre)
        # The newest are kept if there are too many, and a parent's go first.
        age = np.where(picks.folds[seen] == PARENTS, 1, 0)
        hashes, query_of = np.unique(picks.queries[seen], return_inverse=True)
        is_new = np.bincount(query_of, 1 - age) > 0
        is_kept = np.isin(query_of, np.argsort(~is_new, kind="stable")[:MAX_QUERIES])
        seen, query_of = seen[is_kept], query_of[is_kept]

        _, _, item_of = picks.items[seen].distinct()
        _, firsts, pair_of = np.unique(
            item_of * len(hashes) + query_of, return_index=True, return_inverse=True
        )
        counts = np.bincount(pair_of, picks.counts[seen])
        commonest = np.sort(np.argsort(-counts, kind="stable")[:_MAX_PAIRS])
        seen, counts = seen[firsts[commonest]], counts[commonest]

        items, _, item_of = picks.items[seen].distinct()
        hashes, query_of = np.unique(picks.queries[seen], return_inverse=True)
        queries = np.stack([vectors[key] for key in hashes.tolist()])
        pairs = np.column_stack([query_of, item_of, counts]).astype(np.int32)
        predicted, weights = _regression(torch.from_numpy(queries).float(), pairs)
        return type(self)(
            uses_ids=self.uses_ids,
            centre=self.centre,
            items=KnownItems.of(items),
            queries=Array(queries),
            pairs=Array(pairs),
            predicted=Array(predicted),
            weights=Array(weights),
        )

    def _as_picks(self, vectors: dict[int, NDArray[np.float16]], fading: float) -> _Picks:
        """Returns its own table as a parent's picks, and adds its queries to `vectors`."""
        query_of, item_of, counts = self.pairs.values.T
        # A query that the new lists have too must get the same key.
        key_of = {vector.tobytes(): key for key, vector in vectors.items()}
        own = [vector.tobytes() for vector in self.queries.values]
        keys = [key_of.get(v, key) for v, key in zip(own, stable_hashes(own).tolist(), strict=True)]
        vectors |= zip(keys, self.queries.values, strict=True)
        folds = np.full(len(counts), PARENTS)
        # Up to halved, so that a recurring query's old picks fade as tastes move.
        faded = np.ceil(counts * 0.5**fading)
        return _Picks(np.array(keys, np.uint64)[query_of], self.items.keys[item_of], folds, faded)

    def _centred(self, vectors: NDArray[np.float32]) -> Tensor:
        return F.normalize(torch.from_numpy(vectors - self.centre.values), dim=1)

    @cached_property
    def _queries(self) -> Tensor:
        return torch.from_numpy(self.queries.values).float()

    @cached_property
    def _by_item(self) -> tuple[Indices, NDArray[np.float32], Indices]:
        """The pairs' (P,) queries and counts, and (V,) where each item's pairs start."""
        query_of, item_of, counts = self.pairs.values.T
        starts = np.flatnonzero(np.diff(item_of, prepend=-1))
        return query_of.astype(np.int64), counts.astype(np.float32), starts

    @cached_property
    def _weights_by_item(self) -> NDArray[np.float32]:
        return np.ascontiguousarray(self.weights.values.T)

    @cached_property
    def _by_query(self) -> RowCache:
        return RowCache()


def _picks_of(uses_ids: bool, lists: EmbeddedLists) -> tuple[_Picks, LowestHashes]:
    hashes, queries = lists.queries.keys(), LowestHashes(MAX_QUERIES)
    queries.add(hashes, lists.queries.embeddings)
    members = np.flatnonzero(lists.picked & is_seen(lists)[lists.list_of])
    rows, items = lists.list_of[members], ItemKeys.of(lists, uses_ids)[members]
    folds = lists.folds[rows].astype(np.int64)
    return _Picks(hashes[lists.query_of[rows]], items, folds, np.ones(len(rows))), queries


def _kernel(cosines: Tensor) -> Tensor:
    return cosines.sub(1).div_(_WIDE).exp_()


def _regression(queries: Tensor, pairs: NDArray[np.int32]) -> tuple[Indices, NDArray[np.float32]]:
    """Fits each query's shares of picks. Returns the (R,) items, and the (Q, R) weights."""
    from scipy.linalg import cho_factor, cho_solve  # Slow to import, and serving does without.

    query_of, item_of, counts = pairs.T
    most_picked = np.argsort(-np.bincount(item_of, counts), kind="stable")
    predicted = np.sort(most_picked[: _MAX_WEIGHTS // len(queries)])
    totals = np.bincount(query_of, counts)
    shares = np.zeros((len(queries), len(predicted)), np.float32)
    used = np.isin(item_of, predicted)
    shares[query_of[used], predicted.searchsorted(item_of[used])] = (counts / totals[query_of])[
        used
    ]

    gram = _kernel(queries @ queries.T)
    # A query with many picks is known better, and so is fitted more closely.
    gram.diagonal().add_(torch.from_numpy(_RIDGE / totals).float().clamp_min(0.01))
    # The transpose is the same matrix in LAPACK's order, so it is factored without a copy.
    factor = cho_factor(gram.numpy().T, overwrite_a=True, check_finite=False)
    return predicted, np.ascontiguousarray(cho_solve(factor, shares, check_finite=False))
