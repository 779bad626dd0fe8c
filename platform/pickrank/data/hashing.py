"""64-bit hashes that are the same in every run. Splits and ledgers depend on their values."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def stable_hashes(values: Iterable[bytes]) -> Hashes:
    """Returns one hash for each value."""
    return np.frombuffer(b"".join(map(_digest, values)), "<u8")


def id_hashes(ids: Iterable[str]) -> Hashes:
    """Returns `stable_hashes` of the ids' bytes. Ids recur, so short ones' hashes are kept."""
    return np.frombuffer(b"".join(map(_ID_DIGESTS.__getitem__, ids)), "<u8")


def _digest(value: bytes) -> bytes:
    return hashlib.blake2b(value, digest_size=8).digest()


class _IdDigests(dict[str, bytes]):
    def __missing__(self, id_: str) -> bytes:
        if len(self) >= 2**16:
            self.clear()
        digest = _digest(id_.encode())
        if len(id_) < 100:
            self[id_] = digest
        return digest


_ID_DIGESTS = _IdDigests()


def mix(*columns: NDArray[Any]) -> Hashes:
    """Returns one hash for each row of some columns of 8-byte numbers, as splitmix64 mixes them."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed = (mixed ^ column.view(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed


def fingerprint(list_hashes: Iterable[Hashes]) -> str:
    """Returns one hash for a whole set of lists, whatever their order or their file's format."""
    ordered = np.sort(np.concatenate(list(list_hashes)))
    return hashlib.sha256(ordered.tobytes()).hexdigest()
