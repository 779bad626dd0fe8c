"""Distinct queries or candidates, as columns."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pickrank.schema.images import Image

Indices = NDArray[np.int64]
Objects = NDArray[np.object_]
Hashes = NDArray[np.uint64]
# Text, image, and the bytes of a unit vector.
Content = tuple[str | None, Image | None, bytes | None]


@dataclass(frozen=True)
class Contents:
    """texts, images: (V,), None where absent. vectors: (V, d) unit rows, zeros until embedded."""

    texts: Objects
    images: Objects
    vectors: NDArray[np.float32]

    @classmethod
    def of(cls, entries: Sequence[Content], dim: int | None) -> Self:
        blank = bytes(4 * (dim or 0))
        packed = bytearray().join(vector or blank for _, _, vector in entries)
        return cls(
            objects(text for text, _, _ in entries),
            objects(image for _, image, _ in entries),
            np.frombuffer(packed, "<f4").reshape(len(entries), dim or 0),
        )

    @classmethod
    def merged(cls, parts: Sequence["Contents"]) -> tuple[Self, list[Indices]]:
        """Each distinct content once, and where each part's rows now stand."""
        distinct: dict[Content, int] = {}
        rows = [
            np.array([distinct.setdefault(p.entry(r), len(distinct)) for r in range(len(p))], int)
            for p in parts
        ]
        return cls.of(list(distinct), max(part.dim for part in parts)), rows

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: Indices) -> "Contents":
        return Contents(self.texts[rows], self.images[rows], self.vectors[rows])

    def entry(self, row: int) -> Content:
        vector = self.vectors[row].tobytes()
        return self.texts[row], self.images[row], vector if vector.strip(b"\0") else None

    @property
    def dim(self) -> int:
        return int(self.vectors.shape[1])

    @property
    def embedded(self) -> NDArray[np.bool_]:
        return np.asarray(self.vectors.any(axis=1))

    @property
    def unembedded(self) -> Indices:
        return np.flatnonzero(~self.embedded)

    @property
    def inputs(self) -> Objects:
        """(V,) what an encoder reads: the image, else the text, else None."""
        return np.where(is_none(self.images), self.texts, self.images)

    def keys(self) -> Hashes:
        """(V,) hashes of the input, else of the vector, that are the same in every run."""
        return stable_hashes(
            vector.tobytes() if value is None else getattr(value, "digest", value).encode()
            for value, vector in zip(self.inputs, self.vectors, strict=True)
        )


def stable_hashes(values: Iterable[bytes]) -> Hashes:
    digests = b"".join(hashlib.blake2b(value, digest_size=8).digest() for value in values)
    return np.frombuffer(digests, "<u8")


def mix(*columns: NDArray[Any]) -> Hashes:
    """One hash for each row of some columns of 8-byte numbers, with splitmix64's constants."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed = (mixed ^ column.view(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed


def objects(values: Iterable[Any]) -> Objects:
    return np.fromiter(values, dtype=object)


def is_none(values: Objects) -> NDArray[np.bool_]:
    return np.fromiter((value is None for value in values), bool, len(values))
