"""Finding the distinct candidates of each list, in an order that does not depend on the request's.

A model scores and samples only these. So candidates that are the same to it get the same numbers,
and the order of a request changes no number, not even by rounding.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pickrank.nn.batch import MICRO_BATCH_CANDIDATES, Batch
from pickrank.nn.head import ResidualHead

# Lists are sampled together only up to this many candidates × samples.
_MAX_SAMPLED_SCORES = 2**19


class DistinctScores(NamedTuple):
    """A batch's lists without their repeats, each best first, with D candidates in all.

    scores: (D,). index_of: (C,) the distinct candidate that each of the batch's candidates equals.
    """

    batch: Batch
    scores: Tensor
    index_of: Tensor


def score_distinct(score: Callable[[Batch], Tensor], batch: Batch) -> DistinctScores:
    """Scores each list's distinct candidates, which it takes in the order of their content."""
    list_of = batch.list_of.numpy()
    content = batch.per_candidate(content_keys(batch.items)).numpy() + batch.base_logits.numpy()
    # The last key is the most significant.
    keys = np.vstack([content_keys(batch.signals).numpy(), content, list_of])
    by_content = np.lexsort(keys)
    is_new = np.append(True, np.diff(keys[:, by_content]).any(axis=0))
    distinct = by_content[is_new]
    index_of = np.empty_like(by_content)
    index_of[by_content] = is_new.cumsum() - 1

    unsorted = batch.with_candidates(torch.from_numpy(distinct))
    scores = score(unsorted).numpy()
    best_first = np.lexsort((-scores, list_of[distinct]))
    return DistinctScores(
        batch=batch.with_candidates(torch.from_numpy(distinct[best_first])),
        scores=torch.from_numpy(scores[best_first]),
        index_of=torch.from_numpy(best_first.argsort()[index_of]),
    )


def head_scores(head: ResidualHead, batch: Batch) -> Tensor:
    """Returns the (C,) scores, which it computes a micro-batch at a time."""
    return torch.cat([head(batch.take(rows)) for rows in batch.micro_batches()])


def equal_sized(batch: Batch, distinct: Batch, samples: int) -> Iterator[Tensor]:
    """Gives the rows of lists with as many candidates, and as many distinct ones, as each other.

    Such lists stack into rectangular tensors. Each part is a micro-batch at most, and less where
    the samples are many.
    """
    candidates = min(MICRO_BATCH_CANDIDATES, _MAX_SAMPLED_SCORES // samples)
    rows_of_size = defaultdict(list)
    for row, size in enumerate(zip(batch.lengths.tolist(), distinct.lengths.tolist(), strict=True)):
        rows_of_size[size].append(row)
    for (length, _), rows in rows_of_size.items():
        yield from torch.tensor(rows).split(max(1, candidates // length))


def content_keys(vectors: Tensor) -> Tensor:
    """Returns (B,) sort keys. Unlike hashes, these projections survive an encoder's rounding."""
    direction = _direction(vectors.shape[1])
    parts = vectors.split(MICRO_BATCH_CANDIDATES)
    return torch.cat([(part * direction).sum(dim=1) for part in parts])


@lru_cache
def _direction(dim: int) -> Tensor:
    return torch.randn(dim, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
