"""A run's state after an epoch or within one, as bytes. Reading it runs no pickled code."""

import io
import pickle
import zipfile

import numpy as np
import torch

from pickrank.data.columns import Objects, factorised
from pickrank.data.dataset import Dataset
from pickrank.data.hashing import Hashes, fingerprint, mix, stable_hashes
from pickrank.errors import InputError, first_line
from pickrank.system.storage import check_format_version
from pickrank.training.objectives.objective import State

FORMAT_VERSION = 3


def inputs_fingerprint(dataset: Dataset) -> str:
    """Returns one hash of all in the data that a checkpoint's weights depend on.

    The data's own fingerprint leaves out ids, histories and the like, and stays as models store it.
    """
    hashes = []
    for lists in dataset.with_choice():
        candidates = mix(lists.id_hashes, lists.positions, lists.labels.astype(np.float64))
        hashes.append(
            mix(
                lists.hashes(),
                np.add.reduceat(candidates, lists.starts),
                _text_hashes(lists.histories),
                _text_hashes(lists.unshown_features),
                lists.shown_shares.astype(np.float64),
            )
        )
    if catalogue := dataset.catalogue:
        items = catalogue.contents
        hashes.append(mix(_text_hashes(catalogue.ids), items.keys(), _text_hashes(items.features)))
    return fingerprint(hashes)


def _text_hashes(texts: Objects) -> Hashes:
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
    return saved
