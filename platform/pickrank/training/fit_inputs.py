"""What a model says of one query or item: the adapters' ranges, and its novelty."""

import math
from copy import deepcopy

import numpy as np
import torch
from scipy.special import gammaincinv
from torch import Tensor

from pickrank.data.columns import Indices
from pickrank.data.contents import Contents
from pickrank.data.lists import EmbeddedLists
from pickrank.model.model import Model
from pickrank.nn.adapter import BETA_RANGE
from pickrank.nn.networks import Networks
from pickrank.sampling.intervals import INTERVAL
from pickrank.sampling.novelty import MAX_EXAMPLES, NoveltyIndex
from pickrank.schema.records import ROLES, Role
from pickrank.system.progress import warn_of_bound
from pickrank.training.objectives.adapter_objective import PickedPairs

_RANGE_PAIRS = 500
_FACTORS = np.geomspace(0.5, 4, 71).tolist()


def with_adapter_ranges(networks: Networks, held_out: EmbeddedLists) -> Networks:
    """Scales each adapter's spread, so that its samples' ranges hold 90% of held-out partners."""
    pairs = PickedPairs.of(held_out)
    if len(pairs) < 10:
        return networks
    networks = deepcopy(networks)
    # Half the width of a 90% range at alpha = 1, on a grid of shapes, since the quantile is slow.
    betas = np.linspace(*BETA_RANGE, 64)
    half_widths = gammaincinv(1 / betas, INTERVAL) ** (1 / betas)
    for role in ROLES:
        own, partner = pairs.vectors(slice(_RANGE_PAIRS), role)
        mu, alpha, beta = (part.numpy() for part in networks.adapter(role)(own))
        reach = alpha * np.interp(beta, betas, half_widths)
        variances = np.square(networks.adapter(role).std(own).numpy()).sum(axis=1, keepdims=True)
        for factor in _FACTORS:
            # Samples are scaled to length 1, which draws their ranges in.
            lengths = np.sqrt(np.vecdot(mu, mu)[:, None] + factor**2 * variances)
            held = np.mean(np.abs(partner.numpy() * lengths - mu) <= factor * reach)
            if held >= INTERVAL:
                break
        # Where a partner could lie anywhere, the widest spread only just reaches the share.
        if held < INTERVAL - 0.03:
            warn_of_bound(f"the {role} adapter's spread", "its ranges do not hold 90%")
        networks.adapter(role).alpha_head.bias.add_(math.log(factor))
    return networks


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
    return index, own
