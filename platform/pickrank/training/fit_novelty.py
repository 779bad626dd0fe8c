"""Choosing the training vectors that novelty is measured against."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pickrank.data.columns import Indices
from pickrank.data.contents import Contents
from pickrank.data.lists import EmbeddedLists
from pickrank.model.model import Model
from pickrank.schema.records import Role
from pickrank.training.parent_calibration import topped_up
from pickrank.uncertainty.novelty import MAX_EXAMPLES, NoveltyIndex


def fit_novelty(
    role: Role, train: EmbeddedLists, held_out: EmbeddedLists, parent: Model | None, seed: int
) -> tuple[NoveltyIndex, int]:
    """Returns one role's index, and how many of its first examples come from `train`."""
    generator = torch.Generator().manual_seed(seed)

    def some_of(rows: Indices) -> Indices:
        shuffle = torch.randperm(len(rows), generator=generator).numpy()
        return rows.take(shuffle[:MAX_EXAMPLES])

    def vectors(contents: Contents, rows: Indices) -> Tensor:
        return torch.from_numpy(contents[some_of(rows)].matrix().reshape(-1, train.dim))

    trained_on = train.queries if role == "query" else train.items
    examples = vectors(trained_on, np.arange(len(trained_on)))
    own = len(examples)
    if parent:
        # What the parent was trained on is still familiar.
        known = torch.cat([examples, parent.novelty[role].examples])
        _, distinct = np.unique(known.numpy(), axis=0, return_index=True)
        kept = np.sort(some_of(distinct))
        examples, own = known[kept], int((kept < own).sum())

    # Held-out vectors count as often as they occur, like the traffic that they stand for.
    if role == "query":
        index = NoveltyIndex.fit(examples, vectors(held_out.queries, held_out.query_of))
    else:
        index = NoveltyIndex.fit(examples, vectors(held_out.items, held_out.item_of))
    if parent:
        index = replace(index, held_out=topped_up(index.held_out, parent.novelty[role].held_out))
    return index, own
