"""Keeps the embedded store working when its folder, the home, is renamed or copied.

MLflow stores absolute paths, which then point into a former home. pickrank reads and writes
artifacts through `located`, which works in a read-only folder too. `move_in` corrects the database,
for `--resume` and for MLflow's tools.
"""

import re
import shutil
import sqlite3
from pathlib import Path
from urllib.parse import quote, unquote

from pickrank.settings import DEFAULT_HOME, artifact_root, home
from pickrank.system.progress import log
from pickrank.system.storage import Location, writing_folder

_IN_A_RUN = re.compile(r"(?:/.*)?/artifacts/([^/]+/[0-9a-f]{32}/artifacts(?:/.*)?)")
# Each table and column that holds paths, and a condition on the rows that do.
_PATH_COLUMNS = (
    ("experiments", "artifact_location", "TRUE"),
    ("runs", "artifact_uri", "TRUE"),
    ("logged_models", "artifact_location", "TRUE"),
    ("model_versions", "source", "TRUE"),
    ("model_versions", "storage_location", "TRUE"),
    ("params", "value", "key IN ('storage', 'from')"),
)


def as_location(path: Path) -> str:
    """Returns a path as MLflow must be given it, since MLflow reads every location as a URI."""
    return re.sub("[%?#]", lambda match: quote(match[0]), str(path))


def path_of(location: str) -> Path:
    return Path(unquote(location))


def located(uri: str) -> str:
    """Returns where a run's artifact lies in this home, whichever home the database names.

    An artifact that exists only at its stored path keeps that path.
    """
    if not (match := _IN_A_RUN.fullmatch(uri)):
        return uri
    here = artifact_root() / path_of(match[1])
    return uri if _is_only_at(path_of(uri), here) else as_location(here)


def former_homes(connection: sqlite3.Connection) -> set[Path]:
    """Returns the other homes in which pickrank made this database's experiments."""
    query = (
        "SELECT artifact_location FROM experiments WHERE artifact_location LIKE '/%' "
        "AND (name LIKE 'pickrank/%' OR experiment_id = 0)"
    )
    roots = {path_of(location).parent for (location,) in connection.execute(query)}
    homes = {root.parent for root in roots if root.name == artifact_root().name}
    return homes - {home()}


def move_in(connection: sqlite3.Connection) -> None:
    """Rewrites the database's paths from former homes to this one, in one transaction.

    Nothing in the former homes is changed.
    """
    formers = sorted(former_homes(connection))
    for former in formers:
        log.info(f"The store in {home()} was in {former}; its paths now follow it")
        _fetch_artifacts(connection, former)
    with connection:
        for former in formers:
            for table, column, condition in _PATH_COLUMNS:
                query = f"SELECT rowid, {column} FROM {table} WHERE {column} LIKE '/%'"
                read, write = (Path, str) if table == "params" else (path_of, as_location)
                for row, stored in connection.execute(f"{query} AND {condition}").fetchall():
                    if new := _moved(read(stored), former):
                        update = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                        connection.execute(update, (write(new), row))


def _fetch_artifacts(connection: sqlite3.Connection, former: Path) -> None:
    """Copies into this home the artifacts that only the former home has.

    There can be some, because pickrank 0.1 went on writing to the former home after a move.
    """
    query = "SELECT artifact_uri FROM runs UNION SELECT artifact_location FROM logged_models"
    for (stored,) in connection.execute(query).fetchall():
        old = path_of(stored or "")
        if not old.is_relative_to(former / artifact_root().name):
            continue
        new = _moved(old, former)
        if new and _is_only_at(old, new):
            with writing_folder(Location.of(new)) as scratch:
                shutil.copytree(old, scratch.uri)


def _moved(path: Path, former: Path) -> Path | None:
    """Returns the path's place after the move, or None if it did not move.

    A path may have moved with the home, or with the project folder around the home.
    """
    if any(path.is_relative_to(former / part) for part in ("artifacts", "storage")):
        return home() / path.relative_to(former)
    if former.name == home().name == DEFAULT_HOME and path.is_relative_to(former.parent):
        new = home().parent / path.relative_to(former.parent)
        # The home alone may have moved, and left the rest of the project behind.
        return None if _is_only_at(path, new) else new
    return None


def _is_only_at(old: Path, new: Path) -> bool:
    """Tells whether something exists at `old`, and nothing at `new`."""
    # Unlike a `Path`, a `Location` does not fail on a folder that only its owner may enter.
    return not Location.of(new).exists() and Location.of(old).exists()
