"""Checks, before a job is submitted, that the cluster can see all that the job will use."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pickrank.errors import InputError
from pickrank.system.progress import log
from pickrank.system.storage import Location
from pickrank.workflows.inputs import FEEDBACK

_PLACES = ("out", "clicks", "catalogue", "storage")
# Each may be a name, which the cluster looks up for itself, or a folder.
_NAMES_OR_FOLDERS = ("model", "from_model", "encoder")


def check_visible(command: str, arguments: Mapping[str, Any], shared: Sequence[str]) -> None:
    """Raises InputError if the command needs a file or store that only this machine can see.

    `arguments` are the command's parsed arguments. `shared` names the folders that the cluster has
    at the same path as this machine.
    """
    if command == "rank" and not arguments["out"]:
        raise InputError("a submitted rank needs --out, such as s3://BUCKET/replies.jsonl")
    names_or_folders = [arguments.get(key) for key in _NAMES_OR_FOLDERS]
    folders = [value for value in names_or_folders if value and Path(value).is_dir()]
    places: list[str | None] = [
        *arguments["data"],
        *map(arguments.get, _PLACES),
        *folders,
        os.environ.get("PICKRANK_STORAGE"),
    ]
    for value in filter(None, [*places, *names_or_folders]):
        Location.of(value)  # It refuses a credential, which Ray would show in the job's command.
    for place in filter(None, places):
        if place.startswith(FEEDBACK):
            _check_server("PICKRANK_FEEDBACK_URL", "a PostgreSQL database", shared)
        elif _is_local(place) and not _is_shared(place, shared):
            raise InputError(
                f"{place}: is on this machine, where the cluster cannot see it; use an s3:// URI, "
                "or an absolute path under a folder that every node has, named with --shared"
            )
    is_registered = command == "rank" and not folders and "://" not in arguments["model"]
    if command == "train" or is_registered:
        _check_server("MLFLOW_TRACKING_URI", "an MLflow server", shared)
    if command == "train" and not (arguments["storage"] or os.environ.get("PICKRANK_STORAGE")):
        log.warning(
            "Unless the cluster sets PICKRANK_STORAGE, checkpoints go to its head's disk, and are "
            "lost with it; add --storage s3://…"
        )


def _check_server(variable: str, cure: str, shared: Sequence[str]) -> None:
    """Refuses the store that `variable` names if it is on this machine and not in a shared folder.

    An unset variable means the default store, which is local. `cure` says what to set it to.
    """
    uri = os.environ.get(variable, "")
    path = uri.removeprefix("sqlite:///")
    is_on_this_machine = uri.startswith("sqlite:///") or _is_local(uri)
    if is_on_this_machine and not _is_shared(path, shared):
        raise InputError(
            f"the cluster cannot see a SQLite store on this machine; set {variable} to {cure}"
        )


def _is_local(place: str) -> bool:
    return "://" not in place or place.startswith("file://")


def _is_shared(place: str, shared: Sequence[str]) -> bool:
    path = Path(os.path.normpath(place.removeprefix("file://")))
    return path.is_absolute() and any(path.is_relative_to(folder) for folder in shared)
