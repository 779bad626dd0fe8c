"""Impressions that a stopping server could not write. They wait in the storage for the next."""

import base64
import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from pickrank.errors import InputError
from pickrank.feedback.store import FeedbackStore
from pickrank.settings import default_storage
from pickrank.system.progress import log
from pickrank.system.storage import Location, read_manifest

FORMAT_VERSION = 1
_FILE = "impressions.json"


class Rows(NamedTuple):
    """Some impressions, as rows of the store's three tables."""

    impressions: list[dict[str, Any]]
    contents: list[dict[str, Any]]
    promises: list[dict[str, Any]]


class KeptImpressions:
    """A folder for each batch. Any process may write them to the store, since a repeat is safe."""

    def __init__(self) -> None:
        self.folder = Location.of(default_storage()).absolute() / "impressions"

    def keep(self, rows: Rows) -> None:
        packed = _with_vectors(rows, lambda vector: base64.b64encode(vector).decode())
        content = json.dumps({"format_version": FORMAT_VERSION, **packed._asdict()})
        (self.folder / uuid.uuid4().hex / _FILE).write_bytes(content.encode())

    def files(self) -> list[Location]:
        return [self.folder / name for name in self.folder.files() if name.endswith(f"/{_FILE}")]

    def move_to(self, store: FeedbackStore) -> None:
        for file in self.files():
            with suppress(FileNotFoundError):  # Another replica has moved it.
                content = file.read_bytes()
                try:
                    stored = read_manifest(str(file), content.strip, FORMAT_VERSION)
                except InputError as error:
                    log.warning(f"Some kept impressions cannot be read: {error}")
                    continue
                rows = Rows(*(stored[name] for name in Rows._fields))
                store.add_impressions(*_with_vectors(rows, base64.b64decode))
                file.parent.remove_folder()


def _with_vectors(rows: Rows, convert: Callable[[Any], Any]) -> Rows:
    return rows._replace(
        contents=[row | {"vector": convert(row["vector"])} for row in rows.contents]
    )
