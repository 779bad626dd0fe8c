"""Sparse matrices among a manifest's fields, and the few things that are asked of them."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.arrays import EMPTY, Array
from pickrank.data.columns import Indices

if TYPE_CHECKING:
    import scipy.sparse

    Matrix: TypeAlias = scipy.sparse.csr_array
else:
    Matrix = Any

Singles = NDArray[np.float32]


def matrix_of(
    values: NDArray[Any], rows: Indices, columns: Indices, shape: tuple[int, int]
) -> Matrix:
    """Returns the matrix with those entries. Several in one cell are added."""
    from scipy.sparse import csr_array  # Most models do without it.

    cells = rows.astype(np.int32), columns.astype(np.int32)
    return csr_array((values.astype(np.float32), cells), shape)


class Sparse(BaseModel):
    """A matrix in compressed rows, whose values are stored in half precision."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    starts: Array = Array(np.zeros(1, np.int32))
    columns: Array = Array(np.empty(0, np.int32))
    values: Array = EMPTY
    width: int = 0

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        return cls(
            starts=Array(matrix.indptr),
            columns=Array(matrix.indices),
            values=Array(matrix.data.astype(np.float16)),
            width=matrix.shape[1],
        )

    @cached_property
    def matrix(self) -> Matrix:
        from scipy.sparse import csr_array

        parts = self.values.values.astype(np.float32), self.columns.values, self.starts.values
        return csr_array(parts, (len(self.starts) - 1, self.width))

    def moved(self, places: Indices, size: int) -> "Sparse":
        """Returns a square matrix with its rows and columns at those places in a larger one."""
        if size == self.width:
            return self
        entries = self.matrix.tocoo()
        return Sparse.of(
            matrix_of(entries.data, places[entries.row], places[entries.col], (size, size))
        )


def each_row(matrix: Matrix) -> Iterator[tuple[Indices, Singles]]:
    """Gives each row's columns and values."""
    ends = matrix.indptr.tolist()
    spans = pairwise(ends)
    return ((matrix.indices[start:end], matrix.data[start:end]) for start, end in spans)


def highest(values: NDArray[Any], count: int) -> Indices:
    """Returns where the highest values are, in no order."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.argpartition(values, -count)[len(values) - count :]


def strongest(matrix: Matrix, count: int) -> Matrix:
    """Keeps each row's entries of the greatest size."""
    rows = zip(each_row(matrix), matrix.indptr, strict=False)
    own = [start + highest(np.abs(values), count) for (_, values), start in rows]
    kept = np.concatenate([np.empty(0, np.int64), *own])
    row_of = np.arange(len(own)).repeat(list(map(len, own)))
    return matrix_of(matrix.data[kept], row_of, matrix.indices[kept], matrix.shape)


def values_at(matrix: Matrix, rows: Indices, columns: Indices) -> Singles:
    """Returns the values of some cells, whose rows are in order."""
    values, dense = np.empty(len(rows), np.float32), np.zeros(matrix.shape[1], np.float32)
    ends = rows.searchsorted(np.arange(matrix.shape[0] + 1)).tolist()
    for (filled, own), start, end in zip(each_row(matrix), ends, ends[1:], strict=False):
        dense[filled] = own
        values[start:end] = dense[columns[start:end]]
        dense[filled] = 0
    return values
