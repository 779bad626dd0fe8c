"""Migrations of the bundles that earlier releases wrote. Each opens as an ensemble of one head."""

import json
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from pickrank.data.arrays import Array
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import objects
from pickrank.data.contents import DESCRIBED_COLUMNS, Contents
from pickrank.data.ledger import EVERY_HEAD, NO_HEAD, UnlistedTraining
from pickrank.data.position_bias import PositionBias
from pickrank.data.splits import TRAIN, Splitter
from pickrank.encoders.pins import EncoderPin
from pickrank.recipe import Recipe
from pickrank.schema.images import Image
from pickrank.schema.parsing import parse
from pickrank.signals import BASIC_SIGNALS

Fields = dict[str, Any]
Tensors = dict[str, Tensor]

NEVER_RELEASED = range(2, 5)
# No release before 0.2 fitted the items' prior. Without one, `explore` would try nothing.
_ITEM_VARIANCE = 0.25


def upgraded(fields: Fields, tensors: Tensors) -> Fields:
    """Returns a released manifest's fields as the newest version has them, and mends `tensors`."""
    version = int(fields["format_version"])
    if version <= 5:
        fields = _from_version_5(fields, tensors)
    return _from_version_1(fields) if version == 1 else fields


def take_older_catalogue(tensors: Tensors, encoder: EncoderPin | None) -> Catalogue | None:
    """Up to version 5 the catalogue is among the weights, with its columns as the bytes of JSON."""
    if "catalogue.entries" not in tensors:
        return None
    ids, *stored = json.loads(tensors.pop("catalogue.entries").numpy().tobytes())
    columns = {"embeddings": objects(map(bytes, tensors.pop("catalogue.vectors").numpy()))}
    for column, values in zip(DESCRIBED_COLUMNS, stored, strict=False):
        if column is Contents.images:
            columns[column.name] = objects(Image(*image) if image else None for image in values)
        else:
            columns[column.name] = column.kind.from_json(values)
    return Catalogue(objects(ids), Contents.from_columns(**columns), encoder)


class _Version1(BaseModel):
    """The fields of version 1 that later versions say in another way."""

    recipe: Recipe
    splitter: Splitter = Splitter()
    fitted_until: float | None = None


def _from_version_1(fields: Fields) -> Fields:
    """Version 1 has no ledger and only the basic signals. Its recipe has its position bias."""
    old = parse(_Version1, fields)
    was_by_time = old.splitter.by == "time"
    # Such a model may continue one that was trained on undated lists, split by that day's default.
    splitter = Splitter(by="group", seed=old.recipe.split_seed) if was_by_time else old.splitter
    unlisted = UnlistedTraining(
        splitter=splitter, was_by_time=was_by_time, fitted_until=old.fitted_until
    )
    return fields | {
        "position_bias": PositionBias.everywhere(float(old.recipe.position_bias)),
        "unlisted_training": unlisted,
        "signals": BASIC_SIGNALS,
        "recipe": fields["recipe"] | {"signals": "basic"},
    }


def _from_version_5(fields: Fields, tensors: Tensors) -> Fields:
    """Up to version 5 there is one head, which has seen all of the training split."""
    signals = tensors["head.policy.rank_mlp.0.weight"].shape[1]
    signals -= 2 * fields["shapes"]["embedding_dim"]
    tensors["heads.base_gains"] = tensors.pop("head.base_gain")[None]
    tensors["heads.signal_gains"] = tensors.pop("head.signal_gains", torch.zeros(signals))[None]
    for name in [name for name in tensors if name.startswith("head.")]:
        tensors[name.replace("head.", "heads.").replace("policy.", "policies.0.")] = tensors.pop(
            name
        )
    if "ledger.splits" in tensors:
        is_seen = tensors["ledger.splits"] == TRAIN
        tensors["ledger.folds"] = torch.where(is_seen, EVERY_HEAD, NO_HEAD).to(torch.int8)

    old, hard = fields["calibration"], fields["calibration"].get("hard_lists") or {}
    del tensors["conformity.softmax"]
    calibration = {
        "probabilities": {
            "temperature": old["softmax_temperature"],
            "confidence": old["confidence"] and _confidence(**old["confidence"]),
        },
        "shortlists": hard | {"conformity": Array(tensors.pop("conformity.model").numpy())},
        "spread": {"noise_scale": old["noise_scale"], "item_variance": _ITEM_VARIANCE},
        "relevance": old.get("relevance") and _relevance(old["relevance"]),
        "no_pick": old.get("no_pick") and _no_pick(**old["no_pick"]),
        "promises": [old["promise"]] if old.get("promise") else [],
    }
    return fields | {
        "shapes": fields["shapes"] | {"heads": 1},
        "calibration": calibration,
        "recipe": fields["recipe"] | {"sampler": old["sampler"]},
    }


def _confidence(centre: list[float], spread: list[float], weights: list[float]) -> Fields:
    """Keeps the weights on the cosine, on 1 and on the log-odds, which are the last three."""
    by_cosine = weights[-3] / max(spread[-1], 0.02)
    return {"weights": [weights[-1], by_cosine], "intercept": weights[-2] - by_cosine * centre[-1]}


def _relevance(old: Fields) -> Fields:
    """One regression corrected another by the score, which comes to one regression."""
    first, (by_first, by_score) = old["by_signals"], old["by_head"]["weights"]
    return {
        "weights": [by_score, *((1 + by_first) * weight for weight in first["weights"])],
        "intercept": (1 + by_first) * first["intercept"] + old["by_head"]["intercept"],
    }


def _no_pick(against_none: Fields, of_list: Fields) -> Fields:
    """The score is a new last input, in the softmax and in the list's three blocks of inputs."""
    blocks = np.pad(np.reshape(of_list["weights"][4:], (3, -1)), ((0, 0), (0, 1)))
    return {
        "against_none": against_none | {"weights": [*against_none["weights"], 0]},
        "of_list": of_list | {"weights": [*of_list["weights"][:4], *blocks.ravel().tolist()]},
    }
