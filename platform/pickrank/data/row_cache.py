"""What was computed from one query or item alone, kept for the next request that has it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices

Key = TypeVar("Key")
Value = TypeVar("Value")
Rows = NDArray[np.float32]

_MAX_BYTES = 2**25
# What Python takes for an entry beside its contents.
_BYTES_PER_ENTRY = 200
# More keys than this are a data set's, which would only push the recurring ones out.
_MOST_KEYS_AT_ONCE = 2_048


class Recent(dict[Key, Value]):
    """A cache of bounded size. When it is full it starts again, so a hit costs no bookkeeping."""

    _bytes = 0

    def keep(self, key: Key, value: Value, size: int) -> None:
        """Stores an entry that takes `size` bytes."""
        if self._bytes > _MAX_BYTES:
            self.clear()
            self._bytes = 0
        self[key] = value
        self._bytes += size + _BYTES_PER_ENTRY

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for another process, starts empty."""
        return type(self), ()


class RowCache(Recent[bytes, bytes]):
    """A row of numbers for each vector that was seen lately, by the vector's bytes.

    Python remembers the hash of a `bytes` object, and the catalogue and the embedding cache hand
    out the same objects again. So a recurring item is found without reading its vector.
    """

    def rows(
        self, keys: Sequence[bytes] | None, compute: Callable[[Indices | slice], Rows]
    ) -> Rows:
        """Returns (n, k) rows for n keys. `compute` gives them for those positions in `keys`."""
        if not keys or len(keys) > _MOST_KEYS_AT_ONCE:
            return compute(slice(None))
        found = [self.get(key, b"") for key in keys]
        if not all(found):
            # Sorted, so that the order of a request does not even change the rounding.
            missing = sorted((at for at, row in enumerate(found) if not row), key=keys.__getitem__)
            for at, row in zip(missing, compute(np.array(missing)), strict=True):
                found[at] = row.tobytes()
                self.keep(keys[at], found[at], len(keys[at]) + row.nbytes)
        return np.frombuffer(bytearray().join(found), np.float32).reshape(len(keys), -1)
