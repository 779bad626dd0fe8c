"""Finding the distinct candidates of each list, in an order that does not depend on the request's.

A model scores and samples only these. So candidates that are the same to it get the same numbers,
and the order of a request changes no number, not even by rounding.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pickrank.data.columns import Indices
from pickrank.nn.batch import MICRO_BATCH_CANDIDATES, Batch

# Lists are sampled together only up to this many candidates × samples.
_MAX_SAMPLED_SCORES = 2**19


class Distinct(NamedTuple):
    """A batch's lists without their repeats, with D candidates in all, list by list.

    Attributes:
        members: (D,) where each stands among the batch's C candidates.
        list_of, item_of: (D,) each one's rows in the batch's queries and items.
        index_of: (C,) the distinct candidate that each of the batch's candidates equals.
    """

    members: Indices
    list_of: Indices
    item_of: Indices
    index_of: Indices

    @classmethod
    def of(cls, batch: Batch) -> "Distinct":
        """Takes each list's candidates in the order of their content."""
        list_of = batch.list_of.numpy()
        item_of = np.arange(len(list_of)) if batch.item_of is None else batch.item_of.numpy()
        content = content_keys(batch.items.numpy())[item_of].astype(np.float64)
        content += batch.base_logits.numpy()
        # The last key is the most significant.
        keys = np.array([content_keys(batch.signals.numpy().astype(np.float64)), content, list_of])
        by_content = np.lexsort(keys)
        keys = keys[:, by_content]
        is_new = np.ones(len(list_of), bool)
        is_new[1:] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
        members, index_of = by_content[is_new], np.empty_like(by_content)
        index_of[by_content] = is_new.cumsum() - 1
        return cls(members, list_of[members], item_of[members], index_of)

    def reordered(self, order: Indices) -> "Distinct":
        """Returns them in that (D,) order, in which each must stay within its list."""
        index_of = order.argsort()[self.index_of]
        return Distinct(self.members[order], self.list_of, self.item_of[order], index_of)


class EqualSized(NamedTuple):
    """L lists that each have N candidates and n distinct ones, so that they stack into arrays.

    Attributes:
        rows: (L,) the lists' rows in their batch.
        members: (L, N) their candidates, in the order of the distinct ones.
        distinct: (L, n) their distinct candidates, as indices into a `Distinct`.
        places: (L, N) which of its list's distinct candidates each member equals.
    """

    rows: Indices
    members: Indices
    distinct: Indices
    places: Indices


def equal_sized(list_of: Indices, distinct: Distinct, samples: int) -> Iterator[EqualSized]:
    """Groups a batch's lists. A group is a micro-batch at most, or less with many samples."""
    lengths, counts = np.bincount(list_of), np.bincount(distinct.list_of)
    starts, distinct_starts = lengths.cumsum() - lengths, counts.cumsum() - counts
    in_order = distinct.index_of.argsort(kind="stable")
    rows_of_size = defaultdict(list)
    for row, size in enumerate(zip(lengths.tolist(), counts.tolist(), strict=True)):
        rows_of_size[size].append(row)
    for (length, count), all_rows in rows_of_size.items():
        step = max(1, min(MICRO_BATCH_CANDIDATES, _MAX_SAMPLED_SCORES // samples) // length)
        for first in range(0, len(all_rows), step):
            rows = np.array(all_rows[first : first + step])
            members = in_order[starts[rows, None] + np.arange(length)]
            firsts = distinct_starts[rows, None]
            places = distinct.index_of[members] - firsts
            yield EqualSized(rows, members, firsts + np.arange(count), places)


def content_keys(vectors: NDArray[Any]) -> NDArray[Any]:
    """Returns (B,) sort keys. Unlike hashes, these projections survive an encoder's rounding."""
    # Row by row, since a matrix product may round a row by where it stands.
    return np.asarray(np.vecdot(vectors, _direction(vectors.shape[1], vectors.dtype)))


@lru_cache
def _direction(dim: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(dim, dtype=torch.float64, generator=generator).numpy().astype(dtype)
