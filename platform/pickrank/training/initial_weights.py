"""The weights that a new model starts from."""

from copy import deepcopy

import numpy as np
import torch

from pickrank.data.lists import EmbeddedLists
from pickrank.model.manifest import Manifest
from pickrank.nn.adapter import start_as_gaussian
from pickrank.nn.conditional_logit import Choices, fit_logits
from pickrank.nn.networks import Networks
from pickrank.schema.records import ROLES
from pickrank.signals.featurise import featurise
from pickrank.training.objectives.adapter_objective import PickedPairs

# Means and spreads are taken over about this many vectors at most.
_MAX_VECTORS = 20_000
_QUIET_VECTORS, _LOUD_SIGNALS = 0.2, 2.0


def initial_networks(manifest: Manifest, train: EmbeddedLists) -> Networks:
    """Returns heads that are the base ranker, and adapters with the picks' typical distance."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(manifest.recipe.seed)
        networks = Networks(manifest.shapes, manifest.signal_dim)

    # Each vector counts as often as it occurs.
    stride = 1 + len(train.item_of) // _MAX_VECTORS
    networks.heads.query_input.fit(torch.from_numpy(train.queries[train.query_of].matrix()))
    networks.heads.item_input.fit(torch.from_numpy(train.items[train.item_of[::stride]].matrix()))
    if manifest.is_tabular:
        # Hundreds of coordinates would drown out these columns, and the network would fit noise.
        for vectors in (networks.heads.query_input, networks.heads.item_input):
            vectors.scale.mul_(_QUIET_VECTORS)
        with torch.no_grad():
            for layer in networks.heads.layers(0):
                layer.weight[:, -manifest.signal_dim :] *= _LOUD_SIGNALS

    queries, picks = PickedPairs.of(train).vectors(slice(_MAX_VECTORS), "query")
    typical_distance = float((picks - queries).square().mean().sqrt())
    for role in ROLES:
        start_as_gaussian(networks.adapter(role), typical_distance)
    return networks


def with_logits(networks: Networks, manifest: Manifest, train: EmbeddedLists) -> Networks:
    """Sets the linear term of each head to a conditional logit on the lists outside its fold."""
    recipe = manifest.recipe
    # The logit compares a pick with all the others, which the other rules for pairs forbid.
    if not (recipe.epochs and recipe.pairs == "unpicked"):
        return networks
    train = train.offered()
    batch = featurise(train, manifest.base, manifest.signals)
    gains = train.labels - np.minimum.reduceat(train.labels, train.starts)[train.list_of]
    picks = gains / np.add.reduceat(gains, train.starts)[train.list_of]
    log_seen = -manifest.position_bias.of_each(train)[train.list_of] * np.log1p(train.positions)
    columns = torch.column_stack([batch.base_logits, batch.signals])
    choices = Choices(columns, torch.from_numpy(picks), batch.list_of, torch.from_numpy(log_seen))
    folds = torch.from_numpy(train.head_folds)
    weights = fit_logits(choices, [folds != k for k in range(len(networks.heads))], first_weight=1)
    if recipe.loss != "softmax":
        # DPO's log-odds are beta × (score − reference), and the reference is the base.
        weights /= recipe.beta
        weights[:, 0] += 1
    networks = deepcopy(networks)
    networks.heads.set_linear_weights(weights)
    return networks
