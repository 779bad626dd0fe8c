"""What a continued model takes from its parent: its recipe's fixed keys, and its weights."""

from copy import deepcopy

import numpy as np
import torch

from pickrank.data.lists import EmbeddedLists
from pickrank.errors import InputError
from pickrank.model.manifest import Manifest
from pickrank.model.model import Model
from pickrank.nn.losses import PreferenceLoss
from pickrank.nn.networks import Networks
from pickrank.nn.pairs import make_pairs
from pickrank.recipe import PROMPT_KEYS, Recipe
from pickrank.schema.requests import SCORES_ONLY
from pickrank.signals.featurise import featurise

# A model that is continued keeps these, because its weights were made for them.
_FIXED = (
    "encoder",
    *PROMPT_KEYS,
    "base",
    "signals",
    "hidden_dim",
    "adapter_hidden_dim",
    "adapter_layers",
)
# These describe the data, so they carry over too, but a recipe may change them.
_OF_THE_DATA = ("split", "split_seed", "no_pick", "silence_is_no_pick")
_SHRINK_FACTORS = np.geomspace(1, 0.01, 21).tolist()


def inherited_keys(parent: Model) -> dict[str, object]:
    """Returns the recipe keys that a continued run takes from its parent, unless set."""
    keys = parent.manifest.recipe.model_dump(include={*_FIXED, "trusted_features", *_OF_THE_DATA})
    # In a bundle of format 1, which lists nothing, "group" only stood for the default.
    if keys["split"] == "group" and not len(parent.ledger.identities):
        del keys["split"]
    return keys


def check_fixed_keys(recipe: Recipe, parent: Manifest) -> None:
    """Refuses a recipe that changes what the parent's weights were made for."""
    resolved = {"base": parent.base.source, "encoder": parent.encoder and parent.encoder.name}
    for key in _FIXED:
        as_written = getattr(parent.recipe, key)
        kept = resolved.get(key, as_written)
        if getattr(recipe, key) not in (kept, as_written) and (key, recipe.signals) != (
            "signals",
            "auto",
        ):
            raise InputError(
                f"recipe: a continued model keeps its {key}, {kept!r}; leave that out, or --from"
            )


def warm_start(parent: Model, train: EmbeddedLists, manifest: Manifest) -> Networks:
    """Returns the parent's networks, with the scores shrunk by the factor of the least loss.

    The order stays the same. A parent that is too sure of itself, because tastes have moved or
    because it holds several models added up, would otherwise spend its epochs on unlearning that.
    """
    networks = deepcopy(parent.networks)
    networks.heads = networks.heads.taken(range(manifest.shapes.heads))
    if networks.heads.is_base:
        return networks
    recipe, batch = manifest.recipe, featurise(train, manifest.base, manifest.signals)
    scores = torch.from_numpy(parent.rank(batch, SCORES_ONLY).scores)
    pairs = make_pairs(torch.from_numpy(train.labels), batch.list_of, len(batch), recipe.pairs)
    loss = PreferenceLoss(recipe.loss, recipe.beta, recipe.label_smoothing)

    def total_loss(factor: float) -> float:
        return float(loss.terms(factor * scores, batch.base_logits, pairs).sum())

    networks.heads = networks.heads.scaled(min(_SHRINK_FACTORS, key=total_loss))
    return networks
