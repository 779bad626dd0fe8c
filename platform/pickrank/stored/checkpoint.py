"""A run's state after an epoch or within one, as bytes. Reading it runs no pickled code."""

import io
import pickle
import zipfile
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from pickrank.data.columns import factorised
from pickrank.data.dataset import Dataset
from pickrank.data.hashing import Hashes, fingerprint, mix, stable_hashes
from pickrank.data.item_lists import HISTORIES, UNSHOWN
from pickrank.data.lists import Lists
from pickrank.data.mapping import map_shards
from pickrank.data.typed_features import FEATURES
from pickrank.errors import InputError, first_line
from pickrank.nn.networks import Networks
from pickrank.system.storage import check_format_version

FORMAT_VERSION = 4
# Tensors, numbers and strings in nested dicts: what `torch.load` reads without running code.
State = dict[str, Any]


def inputs_fingerprint(dataset: Dataset) -> str:
    """Returns one hash of all in the data that a checkpoint's weights depend on.

    The data's own fingerprint leaves out ids, histories and the like, and stays as models store it.
    """
    hashes = list(map_shards(_input_hashes, dataset.shards))
    if catalogue := dataset.catalogue:
        items = catalogue.contents
        features = _text_hashes(FEATURES.to_json(items.features))
        hashes.append(mix(_text_hashes(catalogue.ids), items.keys(), features))
    return fingerprint(hashes)


def _input_hashes(lists: Lists) -> Hashes:
    if not len(lists := lists.with_choice()):
        return np.empty(0, np.uint64)
    candidates = mix(lists.id_hashes, lists.positions, lists.labels.astype(np.float64))
    return mix(
        lists.hashes(),
        np.add.reduceat(candidates, lists.starts),
        _text_hashes(HISTORIES.to_json(lists.histories)),
        _text_hashes(UNSHOWN.to_json(lists.unshown_features)),
        lists.shown_shares.astype(np.float64),
    )


def _text_hashes(texts: Iterable[str | None]) -> Hashes:
    distinct, row_of = factorised(texts)
    return stable_hashes((text or "").encode() for text in distinct)[row_of]


def pack_checkpoint(saved: State) -> bytes:
    torch.save(saved | {"format_version": FORMAT_VERSION}, packed := io.BytesIO())
    return packed.getvalue()


def read_checkpoint(packed: bytes | None) -> State:
    """Returns the epochs so far, the finished stages, and the state of the one that runs."""
    if packed is None:
        return {"history": [], "finished": {}, "running": {}}
    try:
        # torch writes a zip archive, and does not check its checksums.
        if damaged := zipfile.ZipFile(io.BytesIO(packed)).testzip():
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        saved: State = torch.load(io.BytesIO(packed), map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
        cause = first_line(error)
        raise InputError(f"the checkpoint is damaged ({cause}); train without --resume") from error
    check_format_version("the checkpoint", saved["format_version"], FORMAT_VERSION)
    for state in saved["running"].values():
        # In version 1, a checkpoint was always at an epoch's end.
        state.setdefault("underway", {})
        # Version 1 kept its best epoch even where the gain was not significant.
        if not state["progress"].pop("is_clear", True):
            state["progress"] |= {"best_gain": 0.0, "best_epoch": 0}
    return _from_version_3(saved) if saved["format_version"] <= 3 else saved


def has_one_head(packed: bytes | None) -> bool:
    """Whether the run began with the single head of an earlier release."""
    return "one_head" in read_checkpoint(packed)


def with_one_head(networks: Networks, packed: bytes | None) -> Networks:
    """Returns the networks with every head started from that single one, if there is one."""
    if (weights := read_checkpoint(packed).get("one_head")) is None:
        return networks
    networks, one = deepcopy(networks), networks.heads.taken([0])
    # A head with only the basic signals had no weights for them, which come second.
    missing = sum(each.numel() for each in one.parameters()) - len(weights)
    weights = torch.cat([weights[:1], torch.zeros(missing), weights[1:]])
    torch.nn.utils.vector_to_parameters(weights, one.parameters())
    networks.heads = one.taken(range(len(networks.heads)))
    return networks


def _from_version_3(saved: State) -> State:
    """Up to version 3 there is one head. Its stage starts again, from its weights as one vector."""
    if done := saved["finished"].pop("head", None):
        trained = (values for name, values in done["weights"].items() if "_input." not in name)
        saved["one_head"] = torch.cat([values.ravel() for values in trained])
    elif running := saved["running"].pop("head", None):
        saved["one_head"] = running["stepper"]["averaged"]
    return saved | {"history": [epoch for epoch in saved["history"] if epoch[0] != "head"]}
