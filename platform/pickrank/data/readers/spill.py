"""Rows are grouped by key in a temporary file, since a log may be unsorted and outgrow memory."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Generic, TypeVar

Value = TypeVar("Value")

_LONGEST_RUN = 1024
_BYTES_IN_MEMORY = 2**24


class Groups(Generic[Value]):
    """This is a mapping from keys to lists of values, which spills to disk once it is large.

    Consecutive values with the same key form a run, which is written in one piece. Memory then
    needs to hold only the keys and the offset of each run.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._offsets: dict[str, list[int]] = defaultdict(list)
        self._key = ""
        self._run: list[Value] = []

    def add(self, key: str, value: Value) -> None:
        if key != self._key or len(self._run) == _LONGEST_RUN:
            self._flush()
        self._key = key
        self._run.append(value)

    def __iter__(self) -> Iterator[str]:
        """Returns the keys in the order first seen. Nothing may be added after this call."""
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
