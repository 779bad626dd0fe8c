"""Arrays among a manifest's fields. A bundle keeps them with the weights, and not in its JSON."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Array:
    """A NumPy array that compares as one value, as a field of a frozen model must."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = np.ascontiguousarray(values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Array) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash(self.values.shape)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"Array{self.values.shape}"


EMPTY = Array(np.empty(0, np.float32))
