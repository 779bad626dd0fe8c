"""Caches for the outputs of pretrained models, keyed by model and content."""

import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, Self

from pickrank.errors import PickrankError
from pickrank.settings import home, is_writable, make_folder
from pickrank.system.storage import check_format_version

FORMAT_VERSION = 1
_KEYS_PER_QUERY = 900
_USUAL_SIZE = 20_000


class Cache(Protocol):
    """A store of bytes by key. `get` leaves out the keys that the cache does not hold."""

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]: ...

    def put(self, values: Mapping[bytes, bytes]) -> None: ...


class MemoryCache:
    """A cache in memory, which forgets the least recently used entries beyond `size`."""

    def __init__(self, size: int = _USUAL_SIZE) -> None:
        self._size = size
        self._values: OrderedDict[bytes, bytes] = OrderedDict()
        self._lock = threading.Lock()

    @classmethod
    def of(cls, values: Mapping[bytes, bytes]) -> Self:
        cache = cls(len(values) + _USUAL_SIZE)
        cache.put(values)
        return cache

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (dict(self._values),)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with self._lock:
            found = {key: self._values[key] for key in keys if key in self._values}
            for key in found:
                self._values.move_to_end(key)
        return found

    def put(self, values: Mapping[bytes, bytes]) -> None:
        with self._lock:
            self._values.update(values)
            while len(self._values) > self._size:
                self._values.popitem(last=False)


# What a read-only `DiskCache` could not store. Keys name their model, so all can share one.
_unsaved = MemoryCache()


def _in_memory() -> MemoryCache:
    return _unsaved


class DiskCache:
    """A cache in one SQLite file.

    Each `put` is one transaction, so a killed process loses only the `put` that was under way. A
    read-only file is still read, and new values then stay in memory.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker may be on another machine, and keeps what it computes in memory."""
        return _in_memory, ()

    @classmethod
    def at_home(cls) -> Self:
        return cls(home() / "embeddings.sqlite")

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found = {} if is_writable(self.path) else _unsaved.get(keys)
        if not self.path.exists():
            return found
        remaining = iter(keys)
        with self._connect() as connection:
            while chunk := list(islice(remaining, _KEYS_PER_QUERY)):
                marks = ",".join("?" * len(chunk))
                query = f"SELECT key, value FROM outputs WHERE key IN ({marks})"
                found.update(connection.execute(query, chunk))
        return found

    def put(self, values: Mapping[bytes, bytes]) -> None:
        if not is_writable(self.path):
            _unsaved.put(values)
            return
        with self._connect() as connection:
            connection.executemany("INSERT OR IGNORE INTO outputs VALUES (?, ?)", values.items())
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Yields a connection for one transaction, making the file and its table if need be."""
        make_folder(self.path.parent)
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as connection, connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                check_format_version(str(self.path), version, FORMAT_VERSION)
                connection.execute("CREATE TABLE IF NOT EXISTS outputs (key PRIMARY KEY, value)")
                yield connection
        except sqlite3.DatabaseError as error:
            raise PickrankError(
                f"{self.path}: {error}; it is only a cache, so delete it"
            ) from error
