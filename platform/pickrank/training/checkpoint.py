"""A run's state after an epoch or within one, as bytes. Reading it runs no pickled code."""

import io
import pickle
import zipfile

import torch

from pickrank.errors import InputError, first_line
from pickrank.system.storage import check_format_version
from pickrank.training.objectives.objective import State

FORMAT_VERSION = 3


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
        # Up to version 2, a checkpoint was always at an epoch's end.
        state.setdefault("underway", {})
        # Version 1 kept its best epoch even where the gain was not significant.
        if not state["progress"].pop("is_clear", True):
            state["progress"] |= {"best_gain": 0.0, "best_epoch": 0}
    return saved
