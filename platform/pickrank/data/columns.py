"""Columns: the one place that knows how a kind of value is held, stored and logged.

`Lists` and `Contents` declare their columns, one line each. Building, slicing, joining, Parquet and
the feedback log loop over those declarations, so a new column needs no code in any of them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pickrank.data.hashing import mix
from pickrank.schema.images import Image
from pickrank.schema.records import ShownList

Indices = NDArray[np.int64]
Marks = NDArray[np.bool_]
Objects = NDArray[np.object_]
Rows = Indices | Marks | slice
Scalar = TypeVar("Scalar", bound=np.generic)
Held = TypeVar("Held")

# Arrow finds distinct numbers faster, but first imports pandas, which a server does without.
_ROWS_FOR_ARROW = 5_000

# What a column has one value for: each list, each candidate of a list, or each distinct content.
Level = Literal["list", "candidate", "content"]


class Kind(Generic[Held]):
    """A kind of value. What holds a column of them has a length, and is indexed by rows."""

    # What the page's example request sends for a column of this kind.
    example: Any = None

    def array(self, values: Sequence[Any]) -> Held:
        raise NotImplementedError

    def filled(self, count: int, value: Any) -> Held:
        return self.array([value] * count)

    def joined(self, parts: Sequence[Held]) -> Held:
        raise NotImplementedError

    def is_missing(self, values: Held) -> Marks:
        raise NotImplementedError

    def to_arrow(self, name: str, values: Held) -> dict[str, pa.Array]:
        raise NotImplementedError

    def from_arrow(self, name: str, table: pa.Table) -> Held | None:
        """Returns None if the table was written before the column existed."""
        raise NotImplementedError

    def to_json(self, values: Held) -> list[Any]:
        """Returns each value as the feedback store keeps it."""
        raise NotImplementedError

    def from_json(self, values: Sequence[Any]) -> Held:
        return self.array(values)


@dataclass(frozen=True)
class Scalars(Kind[NDArray[Scalar]]):
    """Values in one NumPy array. A missing one is NaN among numbers, and None among objects."""

    dtype: type[Scalar]
    arrow_type: pa.DataType
    example: Any = None

    def array(self, values: Sequence[Any]) -> NDArray[Scalar]:
        # Not `np.array`, which would turn values that are lists into a second dimension.
        return np.fromiter(values, self.dtype, len(values))

    def filled(self, count: int, value: Any) -> NDArray[Scalar]:
        values = np.empty(count, self.dtype)
        values.fill(np.nan if value is None and values.dtype != object else value)
        return values

    def joined(self, parts: Sequence[NDArray[Scalar]]) -> NDArray[Scalar]:
        return np.concatenate(parts)

    def is_missing(self, values: NDArray[Scalar]) -> Marks:
        return is_none(values) if values.dtype == object else np.asarray(np.isnan(values))

    def to_arrow(self, name: str, values: NDArray[Scalar]) -> dict[str, pa.Array]:
        return {name: pa.array(values, self.arrow_type)}

    def from_arrow(self, name: str, table: pa.Table) -> NDArray[Scalar] | None:
        return to_numpy(table[name]) if name in table.column_names else None

    def to_json(self, values: NDArray[Scalar]) -> list[Any]:
        return list(values.tolist())


class _Media(Scalars[np.object_]):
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

    def to_json(self, values: Objects) -> list[Any]:
        return [image.digest if image else None for image in values]

    def from_json(self, values: Sequence[Any]) -> Objects:
        return objects(Image(digest) if digest else None for digest in values)


_ONE_PIXEL_GIF = "R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw=="

FLOAT64 = Scalars(np.float64, pa.float64(), example=0)
FLOAT32 = Scalars(np.float32, pa.float32(), example=0)
HASH = Scalars(np.uint64, pa.uint64())
TEXT = Scalars(np.object_, pa.large_string(), example="example")
MEDIA = _Media(np.object_, pa.large_binary(), example=_ONE_PIXEL_GIF)
# The bytes of little-endian float32. They can be a dict's key, and Parquet reads them several times
# faster than lists of numbers.
VECTOR = Scalars(np.object_, pa.large_binary())


@dataclass(eq=False)
class Column(Generic[Held]):
    """One column of `Lists` or of a `Table`.

    On the class it is this declaration, as in `Lists.labels`. On an object it is the values, as in
    `lists.labels`.
    """

    level: Level
    kind: Kind[Held]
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
    def __get__(self, table: object, owner: type) -> Held: ...

    def __get__(self, table: Any, owner: type) -> Any:
        # A table also puts its columns among its attributes, which are found without this call.
        return self if table is None else table.columns[self.name]

    def of(self, record: ShownList) -> Held:
        """Returns a record's column: one value, or one for each candidate."""
        if self.level == "list":
            one = self.read(record) if self.read else getattr(record, str(self.field), self.default)
            return self.kind.array([one])
        if self.read:
            return self.kind.array(self.read(record))
        return self.kind.array(list(map(attrgetter(str(self.field)), record.candidates)))

    def defaults(self, count: int) -> Held:
        return self.kind.filled(count, self.default)


def declared_on(table: type) -> tuple[Column[Any], ...]:
    """Returns a class's columns, in the order in which it declares them."""
    return tuple(value for value in vars(table).values() if isinstance(value, Column))


@dataclass(frozen=True)
class Table:
    """Columns of one length, which a subclass declares. They go by their fields in Arrow."""

    declared: ClassVar[tuple[Column[Any], ...]]

    columns: Mapping[str, Any]

    def __init_subclass__(cls) -> None:
        cls.declared = declared_on(cls)

    def __post_init__(self) -> None:
        self.__dict__.update(self.columns)

    @classmethod
    def from_columns(cls, **given: Any) -> Self:
        """Makes a table of some columns, in which the others are absent."""
        count = len(next(iter(given.values())))
        return cls(
            {c.name: given[c.name] if c.name in given else c.defaults(count) for c in cls.declared}
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            {c.name: c.kind.joined([part.columns[c.name] for part in parts]) for c in cls.declared}
        )

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Self:
        found = {c.name: c.kind.from_arrow(str(c.field), table) for c in cls.declared}
        return cls.from_columns(**{name: each for name, each in found.items() if each is not None})

    def to_arrow(self) -> dict[str, pa.Array]:
        parts = (c.kind.to_arrow(str(c.field), self.columns[c.name]) for c in self.declared)
        return {name: array for part in parts for name, array in part.items()}

    def __len__(self) -> int:
        return len(self.columns[self.declared[0].name])

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)({name: values[rows] for name, values in self.columns.items()})

    def with_columns(self, **values: Any) -> Self:
        return type(self)({**self.columns, **values})


def objects(values: Iterable[Any]) -> Objects:
    return np.fromiter(values, dtype=object)


def factorised(values: Iterable[Any]) -> tuple[list[Any], Indices]:
    """Returns the distinct values in the order first seen, and each value's row among them."""
    listed = values if isinstance(values, list) else list(values)
    distinct = list(dict.fromkeys(listed))
    row_of = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(row_of.__getitem__, listed), np.int64, len(listed))


def distinct_rows(*columns: NDArray[Any]) -> tuple[Indices, Indices]:
    """Returns where each distinct row of the columns is first, and each row's place among those."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        if column.dtype != object:
            keys = mix(keys, column)
        elif not is_none(column).all():
            keys = mix(keys, factorised(column.tolist())[1])
    if len(keys) < _ROWS_FOR_ARROW:
        row_of = factorised(keys.tolist())[1]
    else:
        row_of = pa.array(keys).dictionary_encode().indices.to_numpy().astype(np.int64)
    is_first = np.ones(len(row_of), bool)
    is_first[1:] = row_of[1:] > np.maximum.accumulate(row_of)[:-1]
    return np.flatnonzero(is_first), row_of


def compacted(rows: Indices, count: int) -> tuple[Indices, Indices]:
    """Returns which of `count` rows are among `rows`, in order, and where each of those stands."""
    if count > 8 * len(rows):
        return np.unique(rows, return_inverse=True)
    is_used = np.zeros(count, bool)
    is_used[rows] = True
    return np.flatnonzero(is_used), (is_used.cumsum() - 1)[rows]


def members_of(starts: Indices, lengths: Indices) -> Indices:
    """Joins the ranges [start, start + length)."""
    shifts = (starts - lengths.cumsum() + lengths).repeat(lengths)
    return np.asarray(shifts + np.arange(len(shifts)))


def is_none(values: NDArray[Any]) -> Marks:
    listed = values.tolist()
    if not listed or (listed[0] is None and listed.count(None) == len(listed)):
        return np.ones(len(listed), bool)
    return np.array([value is None for value in listed], bool)


def to_numpy(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Returns a writable array, since torch warns of any other."""
    writable: NDArray[Any] = np.require(column.to_numpy(zero_copy_only=False), requirements="W")
    return writable
