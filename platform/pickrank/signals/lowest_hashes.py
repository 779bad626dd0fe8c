"""A bounded sample of a log's vectors that depends on neither its order nor its picks."""

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Objects
from pickrank.data.contents import Contents
from pickrank.data.hashing import Hashes


class LowestHashes:
    """Keeps the vectors whose hashes are the lowest. `hashes` is sorted."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.hashes: Hashes = np.empty(0, np.uint64)
        self._embeddings = np.empty(0, object)

    def add(self, hashes: Hashes, embeddings: Objects) -> None:
        """Offers vectors, with a hash for each. A known hash keeps its first vector."""
        joined, firsts = np.unique(np.append(self.hashes, hashes), return_index=True)
        self.hashes = joined[: self._size]
        self._embeddings = np.append(self._embeddings, embeddings)[firsts[: self._size]]

    def merge(self, later: "LowestHashes") -> None:
        self.add(later.hashes, later._embeddings)

    def of(self, hashes: Hashes) -> NDArray[np.float32]:
        """Returns the (N, d) vectors of hashes that it holds."""
        return Contents.from_columns(
            embeddings=self._embeddings[self.hashes.searchsorted(hashes)]
        ).matrix()
