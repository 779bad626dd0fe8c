"""What a continued model takes from its parent: its recipe's fixed keys, and its weights."""

from copy import deepcopy

import numpy as np
import torch

from pickrank.data.tensors import ListTensors
from pickrank.errors import InputError
from pickrank.model.bundle import Bundle, Manifest, Networks
from pickrank.nn.losses import PreferenceLoss
from pickrank.nn.pairs import make_pairs
from pickrank.recipe import PROMPT_KEYS, Recipe

# A model that is continued keeps these, because its weights were made for them.
_FIXED = ("encoder", *PROMPT_KEYS, "base", "hidden_dim", "adapter_hidden_dim", "adapter_layers")
_SHRINK_FACTORS = np.geomspace(1, 0.01, 21).tolist()


def inherited_keys(parent: Bundle) -> dict[str, object]:
    """The recipe keys that a continued run takes from its parent unless they are set."""
    keys = {key: parent.manifest.recipe[key] for key in (*_FIXED, "split", "split_seed")}
    # In a bundle of format 1, which lists nothing, "group" only stood for the default.
    if keys["split"] == "group" and not len(parent.ledger.identities):
        del keys["split"]
    return keys


def check_fixed_keys(recipe: Recipe, parent: Manifest) -> None:
    resolved = {"base": parent.base.name, "encoder": parent.encoder and parent.encoder.name}
    for key in _FIXED:
        kept = resolved.get(key, parent.recipe[key])
        if getattr(recipe, key) not in (kept, parent.recipe[key]):
            raise InputError(
                f"recipe: a continued model keeps its {key}, {kept!r}; leave that out, or --from"
            )


def warm_start(parent: Networks, train: ListTensors, recipe: Recipe) -> Networks:
    """The parent's networks, with its scores shrunk by the factor that gives the least loss.

    The order stays the same. A parent that is too sure of itself, because tastes have moved or
    because it holds several models added up, would otherwise spend its epochs on unlearning that.
    """
    if parent.head.is_base:
        return parent
    scores = torch.cat([parent.head(part.batch) for part in train.in_passes()])
    list_of = torch.repeat_interleave(train.lengths)
    pairs = make_pairs(train.labels, list_of, len(train), recipe.pairs)
    loss = PreferenceLoss(recipe.loss, recipe.beta, recipe.label_smoothing)

    def total_loss(factor: float) -> float:
        return float(loss.terms(factor * scores, train.base_logits, pairs).sum())

    networks = deepcopy(parent)
    networks.head = parent.head.scaled(min(_SHRINK_FACTORS, key=total_loss))
    return networks
