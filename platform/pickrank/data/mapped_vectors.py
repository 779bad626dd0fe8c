"""`MappedVectors`: a large catalogue's column of vectors, which stays in its file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices, Objects, Rows, objects
from pickrank.encoders.embedder import as_matrix

Singles = NDArray[np.float32]

# So many rows stay in the processor's cache between being gathered and being multiplied.
_ROWS_AT_A_TIME = 128


@dataclass(frozen=True, eq=False)
class MappedVectors:
    """V vectors that read like a column of bytes, though only the rows asked for are made so."""

    matrix: Singles
    # (V,) a row of the matrix or, counting on from its end, one of the others.
    places: Indices
    others: Objects = field(default_factory=lambda: objects([]))

    @classmethod
    def of(cls, column: "Objects | Self") -> Self:
        """Returns a column as one of these. Every row must have a vector."""
        if not isinstance(column, np.ndarray):
            return column
        return cls(as_matrix(column.tolist(), len(column)), np.arange(len(column)))

    @classmethod
    def joined(cls, columns: Sequence["Objects | Self"]) -> "MappedVectors":
        """Joins columns, of which one must be mapped. The first of those stays so."""
        mapped = next(each for each in columns if isinstance(each, MappedVectors))
        places, others = [], mapped.others
        for each in columns:
            if each is mapped:
                places.append(mapped.places)
            else:
                places.append(len(mapped.matrix) + len(others) + np.arange(len(each)))
                others = np.concatenate([others, each])
        return cls(mapped.matrix, np.concatenate(places), others)

    def only(self, rows: Rows) -> Self:
        return replace(self, places=self.places[rows])

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Rows | int) -> Any:
        if isinstance(rows, int | np.integer):
            return self._at(self.places[rows])
        return objects(map(self._at, self.places[rows].tolist()))

    def __iter__(self) -> Iterator[bytes | None]:
        return map(self._at, self.places)

    def __array__(self, *_: Any, **__: Any) -> Objects:
        return objects(self)

    def tolist(self) -> list[bytes | None]:
        return list(self)

    def cosines(self, query: Singles, rows: Indices) -> Singles:
        places, size = self.places[rows], len(self.matrix)
        if len(rows) > size / 2:
            cosines = (self.matrix @ query).take(places, mode="clip")
        else:
            cosines = np.empty(len(rows), np.float32)
            for start in range(0, len(rows), _ROWS_AT_A_TIME):
                some = slice(start, start + _ROWS_AT_A_TIME)
                cosines[some] = self.matrix.take(places[some], axis=0, mode="clip") @ query
        if (is_other := places >= size).any():
            cosines[is_other] = self._other_matrix[places[is_other] - size] @ query
        return cosines

    def _at(self, place: int) -> bytes | None:
        size = len(self.matrix)
        row: bytes | None = bytes(self.matrix[place]) if place < size else self.others[place - size]
        return row

    @cached_property
    def _other_matrix(self) -> Singles:
        blank = bytes(self.matrix[0].nbytes)
        return as_matrix((each or blank for each in self.others), len(self.others))
