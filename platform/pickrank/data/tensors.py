"""Embedded lists as tensors, from which batches are gathered with no loop over lists."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pickrank.data.lists import Lists
from pickrank.nn.packed import ListBatch, list_log_softmax, list_starts, spans
from pickrank.nn.pairs import is_picked
from pickrank.signals.base_ranker import BaseRanker

# Batches of about this many candidates keep the head's activations within the CPU's cache.
CANDIDATES_PER_PASS = 2048


class Part(NamedTuple):
    """Some lists as a batch, and where its lists and candidates stand in the whole."""

    batch: ListBatch
    rows: Tensor
    members: Tensor


@dataclass(frozen=True)
class ListTensors:
    """queries: (Q, d). items: (U, d). query_of, lengths: (L,). The rest: (C,)."""

    queries: Tensor
    items: Tensor
    query_of: Tensor
    lengths: Tensor
    item_of: Tensor
    sims: Tensor
    base_logits: Tensor
    base_probs: Tensor
    labels: Tensor

    @classmethod
    def of(cls, lists: Lists, base: BaseRanker) -> Self:
        queries, items = map(torch.from_numpy, (lists.queries.vectors, lists.items.vectors))
        query_of, item_of = torch.from_numpy(lists.query_of), torch.from_numpy(lists.item_of)
        list_of = torch.from_numpy(lists.list_of)
        sims = torch.empty(len(item_of))
        for start in range(0, len(sims), CANDIDATES_PER_PASS):
            part = slice(start, start + CANDIDATES_PER_PASS)
            left = queries.index_select(0, query_of[list_of[part]])
            sims[part] = left.mul_(items.index_select(0, item_of[part])).sum(dim=1)
        base_logits = base.logits(lists, sims)
        # Summed in double precision, so that the candidates' order does not show in the rounding.
        base_probs = list_log_softmax(base_logits.double(), list_of, len(lists)).exp().float()
        base_probs *= torch.from_numpy(lists.shown_shares)[list_of]
        # Denormal numbers would slow every matmul that they enter.
        base_probs[base_probs < 1e-12] = 0
        lengths, labels = torch.from_numpy(lists.lengths), torch.from_numpy(lists.labels)
        return cls(
            queries, items, query_of, lengths, item_of, sims, base_logits, base_probs, labels
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Tensor:
        return list_starts(self.lengths)

    def take(self, rows: Tensor) -> Part:
        members, list_of = spans(self.starts[rows], self.lengths[rows])
        item_rows = self.item_of[members]
        distinct, item_of = item_rows.unique(return_inverse=True)
        # Projecting each item once costs a gather and a scatter, so it needs repeats to pay.
        share = len(distinct) < 0.9 * len(members)
        item_rows = distinct if share else item_rows
        batch = ListBatch(
            queries=self.queries.index_select(0, self.query_of[rows]),
            items=self.items.index_select(0, item_rows),
            item_of=item_of if share else None,
            list_of=list_of,
            sims=self.sims[members],
            base_logits=self.base_logits[members],
            base_probs=self.base_probs[members],
        )
        return Part(batch, rows, members)

    def picked_pairs(self, rows: Tensor) -> Tensor:
        """(P, 2) rows of `queries` and of `items`, for the picks of those lists."""
        members, list_of = spans(self.starts[rows], self.lengths[rows])
        picked = is_picked(self.labels[members], list_of, len(rows))
        return torch.stack([self.query_of[rows][list_of[picked]], self.item_of[members[picked]]], 1)

    def in_passes(
        self, rows: Tensor | None = None, candidates: int = CANDIDATES_PER_PASS
    ) -> Iterator[Part]:
        """Those lists, or all, in the fewest even parts of about that many candidates at most."""
        rows = torch.arange(len(self)) if rows is None else rows
        if not len(rows):
            return
        ends = self.lengths[rows].cumsum(0)
        total = int(ends[-1])
        pass_of = (ends - 1) * -(-total // candidates) // total
        sizes = pass_of.unique_consecutive(return_counts=True)[1]
        yield from map(self.take, rows.split_with_sizes(sizes.tolist()))
