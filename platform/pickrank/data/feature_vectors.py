"""Vectors for queries and items that have only features, so that they need no encoder.

Novelty, the adapters and the sampling all work on vectors. These are random features, in the sense
of Rahimi and Recht (2007): the cosine of two is about the share of their values that are alike.
They depend on no data, so every model of one length gives the same ones.
"""

import math
import zlib
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pickrank.data.typed_features import Features
from pickrank.schema.features import Value, kind_of, tags_of
from pickrank.system.pacing import paced

# The vectors' length in a model that has no others.
FEATURE_DIM = 64
# Numbers that differ by a factor of e^(1/3), or 1.4, are about 0.6 alike.
_FREQUENCY = 3.0
_ROWS_AT_A_TIME = 2_048

Singles = NDArray[np.float32]


def feature_vectors(features: Features, dim: int) -> list[bytes]:
    """Returns a unit vector for each row, as the bytes of float32."""
    vectors: list[bytes] = []
    for start in range(0, len(features), _ROWS_AT_A_TIME):
        some = features[start : start + _ROWS_AT_A_TIME]
        # A small constant part, so that no features at all still have a direction.
        total = np.tile(0.1 * _normal("", dim), (len(some), 1))
        for name in paced(sorted(some.columns)):
            if some.is_numeric(name):
                total += _of_numbers(name, some.numbers(name), dim)
            else:
                values, row_of = some.distinct(name)
                total += np.array([_of_value(name, value, dim) for value in values])[row_of]
        total /= np.sqrt(np.vecdot(total, total))[:, None]
        vectors += map(bytes, total)
    return vectors


def _of_numbers(name: str, numbers: NDArray[np.float64], dim: int) -> Singles:
    is_missing = np.isnan(numbers)
    sizes = _FREQUENCY * np.arcsinh(np.where(is_missing, 0, numbers))
    waves = sizes.astype(np.float32)[:, None] * _normal(name, dim)
    waves += 10 * _normal(f"{name} phase", dim)
    np.cos(waves, out=waves)
    waves *= math.sqrt(2)
    waves[is_missing] = 0
    return waves


def _of_value(name: str, value: Value | None, dim: int) -> Singles:
    if value is not None and kind_of(value) == "number":
        return np.asarray(_of_numbers(name, np.array([value], np.float64), dim)[0])
    tags, total = tags_of(value), np.zeros(dim, np.float32)
    for tag in tags:
        total += _normal(f"{name}={tag}", dim) / math.sqrt(len(tags))
    return total


@lru_cache(maxsize=2**13)
def _normal(name: str, dim: int) -> Singles:
    # NumPy keeps the stream of its legacy generator the same in every version.
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(dim).astype(np.float32)
