"""`Batch`: what the networks see of some lists."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pickrank.nn.packed import list_starts, spans, to_device

# A micro-batch of about this many candidates keeps the head's activations within the CPU's cache.
MICRO_BATCH_CANDIDATES = 2048
# Projecting each distinct item once costs a gather and a scatter, so it needs repeats to pay.
_MAX_DISTINCT_SHARE = 0.9


@dataclass(frozen=True)
class Batch:
    """L lists with C candidates in all, packed end to end with no padding.

    Attributes:
        queries: (L, d) unit vectors.
        items: (U, d) unit vectors. Candidates that are the same item may share a row.
        item_of: (C,) each candidate's row in `items`, or None if each has its own, in order.
        list_of: (C,) each candidate's list, in rising order.
        base_logits: (C,) the base ranker's logits, which the head corrects.
        signals: (C, F) all else that the head knows of each candidate.
        base_levels: (C,) the base's logits on a scale that does not depend on the list, where
            `base_logits` do.
        folds: (L,) the head that does not train on each list, or `EVERY_HEAD`. None for requests.
        tallies: (C, 2) how often each candidate's item was shown and picked, if that is known.
        withheld, boosts: (C,) as in `Lists`, if any candidate is withheld or has a boost.
        retrieved: (L,) whether retrieval gave a list its candidates, if it gave any.
        newcomers: (L,) whether it did so with neither a history nor a query, if it ever did.
        query_keys, item_keys: The bytes of each of the L queries and the U items, by which a model
            finds what it has computed for them before. Without them, it computes all anew.
    """

    queries: Tensor
    items: Tensor
    item_of: Tensor | None
    list_of: Tensor
    base_logits: Tensor
    signals: Tensor
    base_levels: Tensor | None = None
    folds: Tensor | None = None
    tallies: Tensor | None = None
    withheld: Tensor | None = None
    boosts: Tensor | None = None
    retrieved: Tensor | None = None
    newcomers: Tensor | None = None
    query_keys: Sequence[bytes] | None = None
    item_keys: Sequence[bytes] | None = None

    def __len__(self) -> int:
        return self.queries.shape[0]

    @cached_property
    def lengths(self) -> Tensor:
        """(L,) each list's number of candidates."""
        return torch.bincount(self.list_of, minlength=len(self))

    @cached_property
    def starts(self) -> Tensor:
        """(L,) where each list's candidates begin."""
        return list_starts(self.lengths)

    @property
    def levels(self) -> Tensor:
        """(C,) the base's logits on a scale that does not depend on the list."""
        return self.base_logits if self.base_levels is None else self.base_levels

    @property
    def cosines(self) -> NDArray[np.float64]:
        """(C,) each candidate's cosine with its query, which is every model's first signal."""
        return self.signals.numpy()[:, 0].astype(np.float64)

    def per_candidate(self, values: Tensor) -> Tensor:
        """Spreads (U, ...) values of the items over the candidates, as (C, ...)."""
        return values if self.item_of is None else values.index_select(0, self.item_of)

    def item_rows(self, members: Tensor) -> Tensor:
        """Returns those candidates' rows in `items`."""
        return members if self.item_of is None else self.item_of[members]

    def members(self, rows: Tensor) -> Tensor:
        """Returns the indices of those lists' candidates."""
        return spans(self.starts[rows], self.lengths[rows])[0]

    def take(self, rows: Tensor) -> "Batch":
        """Returns those lists, with only the items that they use."""
        return self._selected(rows, *spans(self.starts[rows], self.lengths[rows]))

    def with_only(self, members: Tensor) -> "Batch":
        """Returns those candidates' lists with no others. They must be given list by list."""
        rows, list_of = self.list_of[members].unique_consecutive(return_inverse=True)
        return self._selected(rows, members, list_of)

    def _selected(self, rows: Tensor, members: Tensor, list_of: Tensor) -> "Batch":
        item_rows = self.item_rows(members)
        distinct, item_of = item_rows.unique(return_inverse=True)
        is_shared = len(distinct) < _MAX_DISTINCT_SHARE * len(members)
        return Batch(
            queries=self.queries.index_select(0, rows),
            items=self.items.index_select(0, distinct if is_shared else item_rows),
            item_of=item_of if is_shared else None,
            list_of=list_of,
            base_logits=self.base_logits[members],
            signals=self.signals.index_select(0, members),
            base_levels=None if self.base_levels is None else self.base_levels[members],
            folds=None if self.folds is None else self.folds[rows],
            tallies=None if self.tallies is None else self.tallies[members],
            withheld=None if self.withheld is None else self.withheld[members],
            boosts=None if self.boosts is None else self.boosts[members],
            retrieved=None if self.retrieved is None else self.retrieved[rows],
            newcomers=None if self.newcomers is None else self.newcomers[rows],
        )

    def micro_batches(
        self, rows: Tensor | None = None, candidates: int = MICRO_BATCH_CANDIDATES
    ) -> Sequence[Tensor]:
        """Cuts those rows, or all, into the fewest even parts of about `candidates` at most."""
        rows = torch.arange(len(self)) if rows is None else rows
        if not len(rows):
            return []
        if len(self.list_of) <= candidates:
            return [rows]
        last_candidates = self.lengths[rows].cumsum(0) - 1
        total = int(last_candidates[-1]) + 1
        count = math.ceil(total / candidates)
        # The candidates are cut into `count` equal parts, and a list goes where its last one falls.
        part_of = last_candidates * count // total
        sizes = part_of.unique_consecutive(return_counts=True)[1]
        return rows.split_with_sizes(sizes.tolist())

    def to(self, device: torch.device) -> Self:
        moved: dict[str, Any] = {}
        for name in (field.name for field in fields(self)):
            if isinstance(tensor := getattr(self, name), Tensor):
                moved[name] = to_device(tensor, device)
        return replace(self, **moved)
