"""Grouping by key through a temporary file, for logs whose rows come in any order."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Generic, TypeVar

Value = TypeVar("Value")

_LONGEST_RUN = 1024


class Groups(Generic[Value]):
    """Memory holds only the keys, and an offset for each run of values that share one."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(2**24)  # noqa: SIM115
        self._offsets: dict[str, list[int]] = defaultdict(list)
        self._key = ""
        self._run: list[Value] = []

    def add(self, key: str, value: Value) -> None:
        if key != self._key or len(self._run) == _LONGEST_RUN:
            self._flush()
        self._key = key
        self._run.append(value)

    def __iter__(self) -> Iterator[str]:
        """The keys, in the order first seen. Nothing may be added after this."""
        self._flush()
        return iter(self._offsets)

    def __getitem__(self, key: str) -> list[Value]:
        values = []
        for offset in self._offsets[key]:
            self._file.seek(offset)
            values += pickle.load(self._file)
        return values

    def close(self) -> None:
        self._file.close()

    def _flush(self) -> None:
        if self._run:
            self._offsets[self._key].append(self._file.tell())
            self._file.write(pickle.dumps(self._run))
            self._run = []
