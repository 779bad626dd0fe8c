"""Columns: the one place that knows how a kind of value is held, stored and logged.

`Lists` and `Contents` declare their columns, one line each. Building, slicing, joining, Parquet and
the feedback log loop over those declarations, so a new column needs no code in any of them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic, Literal, Self, TypeVar, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pickrank.schema.images import Image
from pickrank.schema.records import ShownList

Indices = NDArray[np.int64]
Objects = NDArray[np.object_]
Scalar = TypeVar("Scalar", bound=np.generic)

# What a column has one value for: each list, each candidate of a list, or each distinct content.
Level = Literal["list", "candidate", "content"]


@dataclass(frozen=True)
class Kind(Generic[Scalar]):
    """A kind of value. A missing one is NaN among numbers, and None among objects."""

    dtype: type[Scalar]
    arrow_type: pa.DataType
    # What the page's example request sends for a column of this kind.
    example: Any = None

    def array(self, values: Sequence[Any]) -> NDArray[Scalar]:
        # Not `np.array`, which would turn values that are lists into a second dimension.
        return np.fromiter(values, self.dtype, len(values))

    def is_missing(self, values: NDArray[Scalar]) -> NDArray[np.bool_]:
        if values.dtype == object:
            return np.array([value is None for value in values.tolist()], bool)
        return np.asarray(np.isnan(values))

    def to_arrow(self, name: str, values: NDArray[Scalar]) -> dict[str, pa.Array]:
        return {name: pa.array(values, self.arrow_type)}

    def from_arrow(self, name: str, table: pa.Table) -> NDArray[Scalar] | None:
        """Returns None if the table was written before the column existed."""
        return to_numpy(table[name]) if name in table.column_names else None

    def to_json(self, value: Any) -> Any:
        return value

    def from_json(self, value: Any) -> Any:
        return value


class _Media(Kind[np.object_]):
    """Images. Parquet keeps an image's hash with its path or bytes, and the log only its hash."""

    def to_arrow(self, name: str, values: Objects) -> dict[str, pa.Array]:
        digests = [image and image.digest for image in values]
        sources = [image and image.source for image in values]
        paths = [source if isinstance(source, str) else None for source in sources]
        inline = [source if isinstance(source, bytes) else None for source in sources]
        return {
            f"{name}_sha256": pa.array(digests, pa.large_string()),
            f"{name}_path": pa.array(paths, pa.large_string()),
            f"{name}_bytes": pa.array(inline, pa.large_binary()),
        }

    def from_arrow(self, name: str, table: pa.Table) -> Objects | None:
        if f"{name}_sha256" not in table.column_names:
            return None
        parts = [to_numpy(table[f"{name}_{part}"]) for part in ("sha256", "path", "bytes")]
        rows = zip(*parts, strict=True)
        return objects(digest and Image(digest, path or inline) for digest, path, inline in rows)

    def to_json(self, value: Image | None) -> str | None:
        return value.digest if value else None

    def from_json(self, value: str | None) -> Image | None:
        return Image(value) if value else None


_ONE_PIXEL_GIF = "R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw=="

FLOAT64 = Kind(np.float64, pa.float64(), example=0)
FLOAT32 = Kind(np.float32, pa.float32(), example=0)
TEXT = Kind(np.object_, pa.large_string(), example="example")
MEDIA = _Media(np.object_, pa.large_binary(), example=_ONE_PIXEL_GIF)
# The bytes of little-endian float32. They can be a dict's key, and Parquet reads them several times
# faster than lists of numbers.
VECTOR = Kind(np.object_, pa.large_binary())


@dataclass(eq=False)
class Column(Generic[Scalar]):
    """One column of `Lists` or `Contents`.

    On the class it is this declaration, as in `Lists.labels`. On an object it is the array of
    values, as in `lists.labels`.
    """

    level: Level
    kind: Kind[Scalar]
    # Its name in a record, a candidate or an item. None if pickrank fills the column itself.
    field: str | None = None
    # For a column of `Lists`: takes its values from a record, where `field` alone does not do.
    read: Callable[[Any], Any] | None = None
    # Its value where none is given. That is also its value in files that are older than it.
    default: Any = None
    # Whether the feedback log keeps it with each impression.
    is_logged: bool = False

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, table: None, owner: type) -> Self: ...

    @overload
    def __get__(self, table: object, owner: type) -> NDArray[Scalar]: ...

    def __get__(self, table: Any, owner: type) -> Any:
        # A table also puts its columns among its attributes, which are found without this call.
        return self if table is None else table.columns[self.name]

    def values_in(self, record: ShownList) -> Sequence[Any]:
        """Returns what a record adds to the column: one value, or one for each candidate."""
        if self.level == "list":
            if self.read:
                return [self.read(record)]
            return [getattr(record, str(self.field), self.default)]
        if self.read:
            return list(self.read(record))
        return list(map(attrgetter(str(self.field)), record.candidates))

    def defaults(self, count: int) -> NDArray[Scalar]:
        values = np.empty(count, self.kind.dtype)
        values.fill(np.nan if self.default is None and values.dtype != object else self.default)
        return values


def declared_on(table: type) -> tuple[Column[Any], ...]:
    """Returns a class's columns, in the order in which it declares them."""
    return tuple(value for value in vars(table).values() if isinstance(value, Column))


def objects(values: Iterable[Any]) -> Objects:
    return np.fromiter(values, dtype=object)


def factorised(values: Objects) -> tuple[list[Any], Indices]:
    """Returns the distinct values in the order first seen, and each value's row among them."""
    distinct = list(dict.fromkeys(values.tolist()))
    row_of = {value: row for row, value in enumerate(distinct)}
    return distinct, np.fromiter(map(row_of.__getitem__, values.tolist()), np.int64, len(values))


def is_none(values: Objects) -> NDArray[np.bool_]:
    return TEXT.is_missing(values)


def to_numpy(column: pa.ChunkedArray) -> NDArray[Any]:
    """Returns a writable array, since torch warns of any other."""
    writable: NDArray[Any] = np.require(column.to_numpy(), requirements="W")
    return writable
