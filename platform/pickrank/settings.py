"""Defaults, and what pickrank takes from the environment."""

import os
import stat
import tempfile
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

from pickrank.errors import InputError

VERSION = "0.2.0"
# The package's own folder, which is shipped to Ray's nodes and stored with MLflow's models.
PACKAGE_FOLDER = Path(__file__).parent

# After this long, an impression with no pick counts as one that got none.
ATTRIBUTION_SECONDS = 1800.0
DEFAULT_HOME = ".pickrank"
# All that pickrank keeps in its home, as patterns for git.
_IN_HOME = "artifacts/ logs/ storage/ mlflow.* aliases.lock feedback.db* embeddings.sqlite*"


def home() -> Path:
    """Returns pickrank's own folder, which holds the embedded MLflow store and the logs.

    It holds users' texts too, so one that exists is made private here, on every way into it.
    """
    folder = Path(os.environ.get("PICKRANK_HOME") or DEFAULT_HOME).expanduser().resolve()
    if os.access(folder, os.W_OK) and folder.is_dir():
        _make_private(folder)
    return folder


def _make_private(folder: Path) -> None:
    """Closes a folder to other users and to git, unless it is another user's to close."""
    mode = folder.stat().st_mode
    if mode & stat.S_ISVTX:
        raise InputError(f"all users share {folder}; set PICKRANK_HOME to a folder within it")
    with suppress(OSError):
        if mode & 0o077:
            folder.chmod(0o700)
    with suppress(OSError), (folder / ".gitignore").open("x") as file:
        is_project = (folder / ".git").exists() or Path.cwd().is_relative_to(folder)
        file.writelines([f"/{name}\n" for name in _IN_HOME.split()] if is_project else ["*\n"])


def make_folder(folder: Path) -> None:
    """Makes a folder and its parents. If the home is among them, it is private from the start."""
    if folder.resolve().is_relative_to(root := home()):
        root.mkdir(0o700, parents=True, exist_ok=True)
        home()
    folder.mkdir(parents=True, exist_ok=True)


def api_key() -> str | None:
    """Returns the server's key. A blank one is a mistake, such as a secret that was not found."""
    key = os.environ.get("PICKRANK_API_KEY")
    if key is not None and not key.strip():
        raise InputError("PICKRANK_API_KEY is blank; set it to a key, or unset it")
    return key and key.strip()


def artifact_root() -> Path:
    """Returns the folder of the embedded MLflow store's models and reports."""
    return home() / "artifacts"


def is_writable(file: Path) -> bool:
    """Tells whether the file can be made or changed, and others beside it, as SQLite needs."""
    existing_folders = (folder for folder in file.absolute().parents if os.access(folder, os.F_OK))
    nearest_folder = next(existing_folders)
    if not os.access(nearest_folder, os.W_OK):
        return False
    return os.access(file, os.W_OK) or not os.access(file, os.F_OK)


def default_storage() -> str:
    """Returns the folder or URI for checkpoints, a job's shards and a server's last good model."""
    return os.environ.get("PICKRANK_STORAGE") or str(home() / "storage")


def log_file(topic: str, suffix: str = ".log") -> Path:
    """Returns the path for a new file of output that should be kept off the terminal.

    The path is in the home's `logs` folder, or in a temporary folder if the home is read-only.
    """
    name = f"{topic}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{uuid.uuid4().hex[:4]}{suffix}"
    path = home() / "logs" / name
    if not is_writable(path):
        return Path(tempfile.mkdtemp(prefix="pickrank-"), name)
    make_folder(path.parent)
    return path


@dataclass(frozen=True)
class Limits:
    """The most that one request or record may hold. `PICKRANK_MAX_<NAME>` sets each."""

    body_bytes: int = 32 * 2**20
    candidates: int = 2_000
    samples: int = 4_096
    exact_draws: int = 250_000
    expansion: int = 1_000
    features: int = 1_000
    history: int = 10_000
    # How long a request waits for its history from the feedback store.
    history_ms: int = 250
    image_pixels: int = 50_000_000
    # In one request that changes items, and all that a model may have changed while serving.
    items: int = 1_000
    live_items: int = 100_000
    json_bytes: int = 256 * 2**20
    # A request's deadline, and how many requests a replica takes at a time.
    request_ms: int = 600_000
    requests: int = 128
    returned_values: int = 2_000_000
    tags: int = 500

    @classmethod
    def from_environment(cls) -> Self:
        limits = {}
        for field in fields(cls):
            variable = f"PICKRANK_MAX_{field.name.upper()}"
            if value := os.environ.get(variable):
                if not value.isdecimal() or int(value) < 1:
                    raise InputError(f"{variable} is {value!r}; set it to a whole number above 0")
                limits[field.name] = int(value)
        return cls(**limits)

    def check(self, name: str, count: int, what: str) -> None:
        """Raises InputError if `count` exceeds the limit `name`. `what` says what was counted."""
        limit = getattr(self, name)
        if count > limit:
            raise InputError(
                f"{count:,} {what} exceed the limit of {limit:,}; "
                f"send fewer, or raise PICKRANK_MAX_{name.upper()}"
            )
