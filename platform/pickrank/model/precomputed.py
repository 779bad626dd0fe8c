"""What a model computes from one query or one item alone, and so keeps for recurring ones."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices
from pickrank.data.row_cache import RowCache
from pickrank.nn.batch import Batch
from pickrank.nn.frozen_heads import FrozenHeads, Singles
from pickrank.nn.networks import Networks
from pickrank.sampling.novelty import NoveltyIndex
from pickrank.system.pacing import paced

_OnArrays = Callable[[Singles], Singles]
_ROWS_AT_A_TIME = 256


class Precomputed:
    """Gives a batch's rows of each such quantity: (L, k) for its queries, (U, k) for its items."""

    def __init__(
        self,
        networks: Networks,
        novelty: NoveltyIndex,
        catalogue: Catalogue | None,
        catalogue_std: Tensor | None,
    ) -> None:
        self.heads = FrozenHeads(networks.heads)
        self._networks = networks
        self._novelty = novelty
        self._catalogue, self._catalogue_std = catalogue, catalogue_std
        self._caches: dict[str, RowCache] = defaultdict(RowCache)

    def terms(self, batch: Batch) -> tuple[Singles, Singles]:
        """Returns the heads' terms for the queries and for the items."""
        return (
            self._rows("query terms", self.heads.query_terms, batch.queries, batch.query_keys),
            self._rows("item terms", self.heads.item_terms, batch.items, batch.item_keys),
        )

    def distances(self, batch: Batch) -> Singles:
        """Returns the (L,) distances from the queries to the training queries."""
        distances = _on_arrays(lambda queries: self._novelty.distance(queries)[:, None])
        return self._rows("distances", distances, batch.queries, batch.query_keys)[:, 0]

    def query_stds(self, batch: Batch) -> Singles:
        std = _on_arrays(self._networks.query_adapter.std)
        return self._rows("query stds", std, batch.queries, batch.query_keys)

    def item_stds(self, batch: Batch) -> Singles:
        """Returns the adapter's spreads. A bundle has those of its catalogue ready."""
        if self._catalogue and self._catalogue_std is not None and batch.item_keys:
            rows = list(map(self._catalogue.row_of_embedding.get, batch.item_keys))
            if None not in rows:
                return self._catalogue_std.numpy().take(np.array(rows), axis=0)
        std = _on_arrays(self._networks.candidate_adapter.std)
        return self._rows("item stds", std, batch.items, batch.item_keys)

    def _rows(
        self, name: str, function: _OnArrays, vectors: Tensor, keys: Sequence[bytes] | None
    ) -> Singles:
        def compute(rows: Indices | slice) -> Singles:
            wanted = vectors.numpy()[rows]
            starts = paced(range(0, len(wanted), _ROWS_AT_A_TIME))
            return np.concatenate([function(wanted[at : at + _ROWS_AT_A_TIME]) for at in starts])

        return self._caches[name].rows(keys, compute)


def _on_arrays(function: Callable[[Tensor], Tensor]) -> _OnArrays:
    return lambda vectors: function(torch.from_numpy(vectors)).numpy()
