"""`Features`: the named values of many queries or items, as a typed column for each name."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic_core import from_json, to_json

from pickrank.data.columns import (
    Indices,
    Kind,
    Marks,
    Rows,
    factorised,
    is_none,
    members_of,
    objects,
    to_numpy,
)
from pickrank.data.hashing import Hashes, id_hashes, mix, stable_hashes
from pickrank.schema.features import FeatureKind, Value, kind_of, tags_of
from pickrank.system.pacing import paced

Floats = NDArray[np.float64]

# Each logged request may bring new names, and every name takes a whole column.
_MOST_LOGGED_NAMES = 2_000
_ARROW_TYPES: dict[FeatureKind, pa.DataType] = {
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "category": pa.large_string(),
    "tags": pa.list_(pa.string()),
}


class Distinct(NamedTuple):
    """A column's distinct values, None among them, and (N,) each row's place among those."""

    values: list[Value | None]
    row_of: Indices

    def map(self, function: Callable[[Any], Any], dtype: type = object) -> NDArray[Any]:
        """Returns (N,) the function of each row's value, and calls it once for each value."""
        return np.fromiter(map(function, self.values), dtype, len(self.values))[self.row_of]

    @property
    def counts(self) -> list[int]:
        return list(np.bincount(self.row_of, minlength=len(self.values)).tolist())


class Tags(NamedTuple):
    """The T tags of a column: its distinct words, and (T,) each tag's row and word."""

    words: list[str]
    rows: Indices
    word_of: Indices


@dataclass(frozen=True, eq=False)
class Features:
    """The features of N rows.

    A column of numbers is float64, with NaN where one is missing. Any other holds objects, with
    None: booleans, strings, or tuples of tags. Only requests can mix those kinds in one column.
    """

    size: int
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    _distinct: dict[str, Distinct] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Value] | None]) -> Self:
        if not any(rows):
            return cls(len(rows))
        filled = [row or {} for row in rows]
        names = paced(set().union(*filled))
        return cls(len(rows), {name: typed([row.get(name) for row in filled]) for name in names})

    @classmethod
    def joined(cls, parts: Sequence["Features"]) -> Self:
        columns = {}
        for name in set().union(*(part.columns for part in parts)):
            if all(part.is_numeric(name) for part in parts):
                columns[name] = np.concatenate([part.numbers(name) for part in parts])
            else:
                columns[name] = objects(chain.from_iterable(part.values(name) for part in parts))
        return cls(sum(map(len, parts)), columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.size, self.columns)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rows: Rows) -> "Features":
        if isinstance(rows, slice):
            size = len(range(self.size)[rows])
        else:
            size = int(rows.sum()) if rows.dtype == bool else len(rows)
        return Features(size, {name: column[rows] for name, column in self.columns.items()})

    @property
    def names(self) -> list[str]:
        """The features that some row has, sorted."""
        return sorted(name for name in self.columns if self.is_present(name).any())

    @property
    def has_any(self) -> Marks:
        """(N,) whether the row has a feature."""
        marks = np.zeros(self.size, bool)
        for name in self.columns:
            marks |= self.is_present(name)
        return marks

    def is_numeric(self, name: str) -> bool:
        return name not in self.columns or self.columns[name].dtype != object

    def is_present(self, name: str) -> Marks:
        if self.is_numeric(name):
            return np.asarray(~np.isnan(self.numbers(name)))
        return ~is_none(self.columns[name])

    def numbers(self, name: str) -> Floats:
        """Returns (N,) a feature's numbers, with booleans as 0 and 1, and NaN for all else."""
        if name not in self.columns:
            return np.full(self.size, np.nan)
        if self.is_numeric(name):
            return self.columns[name]
        return self.distinct(name).map(lambda v: v if isinstance(v, int | float) else np.nan, float)

    def values(self, name: str) -> list[Value | None]:
        """Returns each row's value, or None. A whole number is an int."""
        if not self.is_numeric(name):
            return list(self.columns[name].tolist())
        numbers = self.numbers(name)
        values = numbers.astype(object)
        is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**63)
        values[is_whole], values[np.isnan(numbers)] = numbers[is_whole].astype(np.int64), None
        return list(values.tolist())

    def distinct(self, name: str) -> Distinct:
        if name not in self._distinct:
            self._distinct[name] = Distinct(*factorised(self.values(name)))
        return self._distinct[name]

    def kinds(self, name: str) -> Counter[FeatureKind]:
        """Counts the rows that have a value of each kind."""
        if self.is_numeric(name):
            return +Counter[FeatureKind]({"number": int(self.is_present(name).sum())})
        kinds, distinct = Counter[FeatureKind](), self.distinct(name)
        for value, count in zip(distinct.values, distinct.counts, strict=True):
            if value is not None:
                kinds[kind_of(value)] += count
        return kinds

    def tags(self, name: str) -> Tags:
        """Returns a feature's values as tags, in the order of the rows."""
        values, row_of = self.distinct(name)
        of_values = list(map(tags_of, values))
        words, word_of = factorised(chain.from_iterable(of_values))
        sizes = np.fromiter(map(len, of_values), np.int64, len(values))
        members = members_of((sizes.cumsum() - sizes)[row_of], sizes[row_of])
        return Tags(words, np.arange(self.size).repeat(sizes[row_of]), word_of[members])

    def only(self, is_kept: Marks) -> "Features":
        """Returns them with none for the rows that are not marked."""
        if not is_kept.any():
            return Features(self.size)
        columns = {
            name: np.where(is_kept, column, None if column.dtype == object else np.nan)  # type: ignore[arg-type]
            for name, column in self.columns.items()
        }
        return Features(self.size, columns)

    def overlaid(self, own: "Features") -> "Features":
        """Returns them with the values of `own`, wherever that has one."""
        if not (self.columns and own.columns):
            return own if own.columns else self
        columns = {**self.columns, **own.columns}
        for name in self.columns.keys() & own.columns.keys():
            sides = own.columns[name], self.columns[name]
            if sides[0].dtype != sides[1].dtype:
                sides = objects(own.values(name)), objects(self.values(name))
            columns[name] = np.where(own.is_present(name), *sides)
        return Features(self.size, columns)

    def rows(self) -> list[dict[str, Value]]:
        """Returns each row's features, by sorted names."""
        if not (names := sorted(self.columns)):
            return [{} for _ in range(self.size)]
        rows = (
            dict(zip(names, row, strict=True)) for row in zip(*map(self.values, names), strict=True)
        )
        return [
            {name: v for name, v in row.items() if v is not None} if None in row.values() else row
            for row in paced(rows)
        ]

    def hashes(self) -> Hashes:
        """Returns (N,) hashes of the rows' features, which are 0 where there are none."""
        total = np.zeros(self.size, np.uint64)
        for name, of_name in zip(paced(self.columns), id_hashes(self.columns), strict=True):
            if self.is_numeric(name):
                bits = (self.columns[name] + 0.0).view(np.uint64)
            else:
                values, row_of = self.distinct(name)
                bits = np.fromiter(map(_bits, values), np.uint64, len(values))[row_of]
            total += mix(bits ^ of_name) * self.is_present(name)
        return total

    def stable_hashes(self) -> Hashes:
        """Returns the slower (N,) hashes of their JSON, on which splits and ledgers rest."""
        _, firsts, row_of = np.unique(self.hashes(), return_index=True, return_inverse=True)
        distinct = self[firsts]
        members = [distinct._in_json(name) for name in paced(sorted(self.columns))]
        rows = map(b"".join, zip(*members, strict=True)) if members else [b""] * len(firsts)
        return stable_hashes(b"{%b}" % row[1:] for row in rows)[row_of]

    def _in_json(self, name: str) -> list[bytes]:
        """Returns each row's `,"name":value`, or nothing where it has no value."""
        key = b",%b:" % to_json(name)
        if not self.is_numeric(name):
            values, row_of = self.distinct(name)
            members = (b"" if value is None else key + to_json(value) for value in values)
            return list(objects(members)[row_of].tolist())
        # One call writes all the numbers, and a JSON key holds no line break.
        numbers = key + to_json(self.values(name))[1:-1].replace(b",", b"\n" + key)
        return numbers.replace(key + b"null", b"").split(b"\n") if self.size else []


def typed(values: Sequence[Value | None]) -> NDArray[Any]:
    """Returns one feature's column."""
    if set(map(type, values)) <= {int, float, type(None)}:
        numbers = np.array(values, np.float64)
        # A float would change such an id.
        if not (np.abs(numbers) > 2**53).any():
            return numbers
    return objects(values)


def from_stored(features: str | None) -> dict[str, Value]:
    """Returns the values in the JSON that the feedback store and a bundle keep of one row."""
    values = from_json(features) if features else {}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}


def _bits(value: Value | None) -> int:
    """Returns 64 bits for a value. A number has those that it has in a column of numbers."""
    if type(value) is float or (type(value) is int and abs(value) <= 2**53):
        return int(np.float64(value).view(np.uint64))
    return int(stable_hashes([to_json(value)])[0])


class _FeatureColumns(Kind[Features]):
    """In Arrow, each kind of each feature is a column, named as in `features/number/price`."""

    def array(self, values: Sequence[Any]) -> Features:
        return Features.of(values)

    def filled(self, count: int, value: Any) -> Features:
        return Features(count)

    def joined(self, parts: Sequence[Features]) -> Features:
        return Features.joined(parts)

    def is_missing(self, values: Features) -> Marks:
        return ~values.has_any

    def to_arrow(self, name: str, values: Features) -> dict[str, pa.Array]:
        arrays = {}
        for feature in sorted(values.columns):
            for kind in values.kinds(feature):
                if values.is_numeric(feature):
                    array = pa.array(values.columns[feature])
                else:
                    distinct, row_of = values.distinct(feature)
                    own = [v if v is not None and kind_of(v) == kind else None for v in distinct]
                    own = [float(v) if type(v) is int else v for v in own]
                    array = pa.array(own, _ARROW_TYPES[kind]).take(row_of)
                arrays[f"{name}/{kind}/{feature}"] = array
        return arrays

    def from_arrow(self, name: str, table: pa.Table) -> Features:
        if name in table.column_names:  # Up to version 4, prepared data has JSON.
            return self.from_json(table[name].to_pylist())
        features = Features(len(table))
        for path in (path for path in table.column_names if path.startswith(f"{name}/")):
            _, kind, feature = path.split("/", 2)
            column = to_numpy(table[path])
            if kind in ("boolean", "tags"):
                listed = table[path].to_pylist()
                column = objects(tuple(v) if isinstance(v, list) else v for v in listed)
            features = features.overlaid(Features(len(table), {feature: column}))
        return features

    def to_json(self, values: Features) -> list[Any]:
        return [to_json(row).decode() if row else None for row in values.rows()]

    def from_json(self, values: Sequence[Any]) -> Features:
        distinct, row_of = factorised(values)
        rows = list(map(from_stored, distinct))
        if len(names := Counter(chain.from_iterable(rows))) > _MOST_LOGGED_NAMES:
            kept = {name for name, _ in names.most_common(_MOST_LOGGED_NAMES)}
            rows = [{name: row[name] for name in row.keys() & kept} for row in rows]
        return Features.of(rows)[row_of]


FEATURES = _FeatureColumns()
