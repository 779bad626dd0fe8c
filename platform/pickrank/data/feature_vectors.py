"""Vectors for queries and items that have only features, so that they need no encoder.

Novelty, the adapters and the sampling all work on vectors. These are random features, in the sense
of Rahimi and Recht (2007): the cosine of two is about the share of their values that are alike.
They depend on no data, so every model of one length gives the same ones.
"""

import math
import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pickrank.schema.features import decoded, kind_of

# The vectors' length in a model that has no others.
FEATURE_DIM = 64
# Numbers that differ by a factor of e^(1/3), or 1.4, are about 0.6 alike.
_FREQUENCY = 3.0


def feature_vectors(features: Sequence[str | None], dim: int) -> list[bytes]:
    """Returns a unit vector for each stored `features`, as the bytes of float32."""
    vectors = []
    for each in features:
        # A small constant part, so that no features at all still have a direction.
        total = 0.1 * _normal("", dim)
        for name, value in decoded(each).items():
            if kind_of(value) == "number":
                assert isinstance(value, int | float)
                angles = _FREQUENCY * math.asinh(value) * _normal(name, dim)
                total += math.sqrt(2) * np.cos(angles + 10 * _normal(f"{name} phase", dim))
                continue
            tags = value if isinstance(value, list) else [value]
            for tag in tags:
                total += _normal(f"{name}={tag}", dim) / math.sqrt(len(tags))
        vectors.append((total / np.linalg.norm(total)).astype("<f4").tobytes())
    return vectors


@lru_cache(maxsize=2**13)
def _normal(name: str, dim: int) -> NDArray[np.float64]:
    # NumPy keeps the stream of its legacy generator the same in every version.
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(dim)
