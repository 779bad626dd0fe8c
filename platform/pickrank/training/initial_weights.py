"""The weights that a new model starts from."""

import torch

from pickrank.data.lists import EmbeddedLists
from pickrank.model.manifest import Manifest
from pickrank.nn.adapter import start_as_gaussian
from pickrank.nn.networks import Networks
from pickrank.schema.records import ROLES
from pickrank.training.objectives.adapter_objective import PickedPairs

# Means and spreads are taken over about this many vectors at most.
_MAX_VECTORS = 20_000


def initial_networks(manifest: Manifest, train: EmbeddedLists) -> Networks:
    """Returns a head that is the base ranker, and adapters with the picks' typical distance."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(manifest.recipe.seed)
        networks = Networks(manifest.shapes, manifest.signal_dim)

    # Each vector counts as often as it occurs.
    stride = 1 + len(train.item_of) // _MAX_VECTORS
    networks.head.query_input.fit(torch.from_numpy(train.queries[train.query_of].matrix()))
    networks.head.item_input.fit(torch.from_numpy(train.items[train.item_of[::stride]].matrix()))

    queries, picks = PickedPairs.of(train).vectors(slice(_MAX_VECTORS), "query")
    typical_distance = float((picks - queries).square().mean().sqrt())
    for role in ROLES:
        start_as_gaussian(networks.adapter(role), typical_distance)
    return networks
