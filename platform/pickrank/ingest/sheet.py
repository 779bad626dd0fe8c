"""A sheet: some rows of a file, as columns whose cells are as they were written."""

import ast
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
from pydantic_core import from_json, to_json

from pickrank.data.columns import Indices
from pickrank.errors import quote
from pickrank.schema.fields import as_text
from pickrank.system.storage import Location

# A column that Arrow has parsed is a series, and one from JSON or from Python is a list.
Cells = pl.Series | list[Any]
Row = dict[str, Any]

_NONE = type(None)


@dataclass(frozen=True)
class Sheet:
    """N rows. A column is taken out of them only if it is asked for, since most may be unused."""

    columns: Mapping[str, Callable[[], Cells]]
    places: Indices
    # Where the paths of its images start.
    folder: Location
    # That of a CSV file, or "\t" for a workbook. A cell of those may hold a list, written as text.
    delimiter: str = ""
    # Why a row cannot be read. Each conversion of a column may add to it.
    faults: dict[int, str] = field(default_factory=dict)
    # The rows that could not be parsed into cells at all, as they stand in the file.
    unparsed: Mapping[int, Any] = field(default_factory=dict)
    # Each column's name as the file has it.
    theirs: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Mapping[str, Cells], places: Indices, folder: Location) -> Self:
        return cls({}, places, folder).with_columns(columns)

    @classmethod
    def of_objects(cls, objects: Sequence[Any], places: Indices, folder: Location) -> Self:
        """Takes a mapping for each row."""
        keys = dict.fromkeys(chain.from_iterable(objects))
        return cls({str(key): cache(partial(_field, objects, key)) for key in keys}, places, folder)

    def __len__(self) -> int:
        return len(self.places)

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __getitem__(self, rows: Indices) -> "Sheet":
        columns = {name: partial(_taken, cells, rows) for name, cells in self.columns.items()}
        moved = (
            {row: at for at, row in enumerate(rows.tolist()) if row in self.faults}
            if self.faults
            else {}
        )
        faults = {at: self.faults[row] for row, at in moved.items()}
        unparsed = {at: self.unparsed[row] for row, at in moved.items() if row in self.unparsed}
        places = self.places[rows]
        return replace(self, columns=columns, places=places, faults=faults, unparsed=unparsed)

    def with_columns(self, more: Mapping[str, Cells]) -> Self:
        given = {name: partial(_same, cells) for name, cells in more.items()}
        return replace(self, columns={**self.columns, **given})

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Returns only those columns, each under the name that it maps to."""
        kept = {new: self.columns[old] for old, new in names.items() if old in self}
        return replace(self, columns=kept)

    def without(self, names: Collection[str | None]) -> Self:
        return self.renamed({name: name for name in self.columns if name not in names})

    def within(self, objects: Sequence[Any], places: Indices | None = None) -> "Sheet":
        """Returns a sheet of the objects that its cells hold, by default one for a row."""
        inner = Sheet.of_objects(objects, self.places if places is None else places, self.folder)
        return replace(inner, faults=self.faults) if places is None else inner

    def column(self, name: str) -> Cells:
        return self.columns[name]() if name in self else [None] * len(self)

    def cells(self, name: str) -> list[Any]:
        column = self.column(name)
        return list(column) if isinstance(column, list) else column.to_list()

    def nested(self, name: str) -> list[Any]:
        """Returns the cells of a column that may hold lists."""
        return list(map(list_in, self.cells(name))) if self.delimiter else self.cells(name)

    def rows(self) -> Iterator[Row]:
        """Gives each row's cells that are not blank."""
        for _, *cells in zip(self.places, *map(self.cells, self.columns), strict=True):
            yield {n: cell for n, cell in zip(self.columns, cells, strict=True) if cell is not None}

    def each(self, cells: Sequence[Any], convert: Callable[[Any], Any], path: str) -> list[Any]:
        """Converts the cells that are not blank. A ValueError becomes the row's fault."""
        converted: list[Any] = [None] * len(cells)
        for row, cell in enumerate(cells):
            if cell is not None and not (isinstance(cell, float) and math.isnan(cell)):
                try:
                    converted[row] = convert(cell)
                except ValueError as error:
                    self.faults.setdefault(row, f"{path}: {error}" if path else str(error))
        return converted

    def refuse(self, marks: pl.Series | Sequence[bool], why: str) -> None:
        for row in pl.Series(marks, dtype=pl.Boolean).arg_true():
            self.faults.setdefault(row, why)

    def texts(self, name: str, path: str | None = None) -> pl.Series:
        """Returns a column of texts or ids, in which a whole number stands for its digits."""
        cells = self.column(name)
        series = as_series(cells)
        if series is not None and (series.dtype == pl.String or series.dtype.is_integer()):
            return series.cast(pl.String)
        return pl.Series(self.each(self.cells(name), _checked_text, path or name), dtype=pl.String)

    def untyped(self, name: str, as_cell: Callable[[Any], Any], path: str = "") -> pl.Series:
        """Returns a column as numbers if all its cells are, and else as text.

        `as_cell` checks any other cell. A list that it returns is written as JSON.
        """
        cells = self.column(name)
        if (series := as_series(cells)) is None:
            checked = self.each(self.cells(name), as_cell, path)
            series = as_series(checked)
            if series is None:
                written = (c if c is None or type(c) is str else as_json(c) for c in checked)
                series = pl.Series(written, dtype=pl.String)
        return series.cast(pl.String) if series.dtype == pl.Boolean else series

    def broken_rows(self) -> Iterator[tuple[int, Any]]:
        """Gives each row that cannot be read, with its cells."""
        rows = sorted(self.faults)
        for row, cells in zip(
            rows, self[np.array(rows, np.int64)].rows() if rows else (), strict=True
        ):
            yield row, self.unparsed.get(row, cells)

    def fault_columns(self) -> dict[str, pl.Series]:
        """Returns why each row cannot be read, and its cells as JSON, for the file of those."""
        if not self.faults:
            return {}
        rows = np.array(sorted(self.faults))
        blank = pl.repeat(None, len(self), dtype=pl.String, eager=True)
        return {
            "fault": blank.clone().scatter(rows, [self.faults[row] for row in rows.tolist()]),
            "raw": blank.clone().scatter(rows, [as_json(each) for _, each in self.broken_rows()]),
        }


def as_series(cells: Cells) -> pl.Series | None:
    """Returns cells that are all texts, all numbers or all booleans as a series. Else None."""
    if isinstance(cells, list):
        types = set(map(type, cells)) - {_NONE}
        for allowed, dtype in ({int}, pl.Int64), ({int, float}, pl.Float64), ({bool}, pl.Boolean):
            if types <= allowed:
                with suppress(OverflowError, TypeError):  # A number of over 64 bits.
                    return as_series(pl.Series(cells, dtype=dtype))
                return None
        return pl.Series(cells, dtype=pl.String) if types == {str} else None
    if cells.dtype.is_float() or cells.dtype.is_decimal():
        return cells.cast(pl.Float64).fill_nan(None)
    if cells.dtype in (pl.Categorical, pl.Enum):
        return cells.cast(pl.String)
    return cells if cells.dtype.is_integer() or cells.dtype in (pl.String, pl.Boolean) else None


def as_lists(cells: list[list[str] | None]) -> pl.Series:
    # Polars would make a series of each list on the way.
    return pl.Series(pa.array(cells, pa.list_(pa.string())))


def list_in(cell: Any) -> Any:
    """Reads a list of texts or of objects, as pandas or JSON writes one in a cell."""
    if isinstance(cell, str) and cell.startswith(("['", '["', "[{", "[]")):
        with suppress(ValueError):
            return from_json(cell)
        # NumPy leaves out the commas, and Python would then join the texts.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(re.sub(r"""(?<=['"}])\s+(?=['"{])""", ", ", cell))
    return cell


def as_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else str(other)

    return to_json(value, fallback=plain, bytes_mode="base64").decode()


def _checked_text(cell: Any) -> str:
    if not isinstance(text := as_text(cell), str):
        raise ValueError(f"{quote(cell)} is no text and no whole number; write it as a string")
    return text


def _field(objects: Sequence[Any], key: Any) -> list[Any]:
    return [each.get(key) for each in objects]


def _taken(column: Callable[[], Cells], rows: Indices) -> Cells:
    cells = column()
    return [cells[row] for row in rows.tolist()] if isinstance(cells, list) else cells[rows]


def _same(cells: Cells) -> Cells:
    return cells
