"""The weights that a new model starts from."""

from copy import deepcopy

import numpy as np
import torch

from pickrank.data.lists import EmbeddedLists
from pickrank.model.manifest import Manifest
from pickrank.nn.adapter import start_as_gaussian
from pickrank.nn.networks import Networks
from pickrank.schema.records import ROLES
from pickrank.signals.featurise import featurise
from pickrank.training.conditional_logit import fit_logit
from pickrank.training.objectives.adapter_objective import PickedPairs

# Means and spreads are taken over about this many vectors at most.
_MAX_VECTORS = 20_000
_QUIET_VECTORS, _LOUD_SIGNALS = 0.2, 2.0


def initial_networks(manifest: Manifest, train: EmbeddedLists) -> Networks:
    """Returns a head that is the base ranker, and adapters with the picks' typical distance."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(manifest.recipe.seed)
        networks = Networks(manifest.shapes, manifest.signal_dim)

    # Each vector counts as often as it occurs.
    stride = 1 + len(train.item_of) // _MAX_VECTORS
    networks.head.query_input.fit(torch.from_numpy(train.queries[train.query_of].matrix()))
    networks.head.item_input.fit(torch.from_numpy(train.items[train.item_of[::stride]].matrix()))
    if manifest.is_tabular:
        # Hundreds of coordinates would drown out these columns, and the network would fit noise.
        for vectors in (networks.head.query_input, networks.head.item_input):
            vectors.scale.mul_(_QUIET_VECTORS)
        with torch.no_grad():
            networks.head.layers[0].weight[:, -manifest.signal_dim :] *= _LOUD_SIGNALS

    queries, picks = PickedPairs.of(train).vectors(slice(_MAX_VECTORS), "query")
    typical_distance = float((picks - queries).square().mean().sqrt())
    for role in ROLES:
        start_as_gaussian(networks.adapter(role), typical_distance)
    return networks


def with_logit(networks: Networks, manifest: Manifest, train: EmbeddedLists) -> Networks:
    """Replaces a head that is still the base by the conditional logit, if that is better."""
    recipe = manifest.recipe
    # The logit compares a pick with all the others, which the other rules for pairs forbid.
    if not (recipe.epochs and recipe.pairs == "unpicked"):
        return networks
    if networks.head.signal_gains is None:
        return networks
    batch = featurise(train, manifest.base, manifest.signals)
    gains = train.labels - np.minimum.reduceat(train.labels, train.starts)[train.list_of]
    picks = gains / np.add.reduceat(gains, train.starts)[train.list_of]
    log_seen = -manifest.position_bias.of_each(train)[train.list_of] * np.log1p(train.positions)
    columns = torch.column_stack([batch.base_logits, batch.signals])
    weights = fit_logit(columns, torch.from_numpy(picks), batch.list_of, torch.from_numpy(log_seen))
    if weights is None:
        return networks
    networks = deepcopy(networks)
    if recipe.loss == "softmax":
        networks.head.set_linear_weights(float(weights[0]), weights[1:])
    else:
        # DPO's log-odds are beta × (score − reference), and the reference is the base.
        networks.head.set_linear_weights(
            1 + float(weights[0]) / recipe.beta, weights[1:] / recipe.beta
        )
    return networks
