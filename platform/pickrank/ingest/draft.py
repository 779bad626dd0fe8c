"""A draft: all the lists of some files in pickrank's own columns, whose values are not typed yet.

| frame | columns, which may each be absent |
| --- | --- |
| lists | place, start, length, query_id, group, timestamp, history, chosen, is_whole, is_silent |
| | query.text, query.image, query.embedding, and query.features.NAME |
| candidates | id, text, image, embedding, features.NAME, has_features, picked, and `NUMBERS` |
| either | fault and raw: why a row cannot be read, and its cells. A table's rows have a place. |
"""

import io
import mmap
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from pickrank.data.columns import Indices, members_of
from pickrank.data.lists import LIST_COLUMNS, Lists

QUERY, FEATURE = "query.", "features."
# The numbers that a candidate may have, by their names in a record.
NUMBERS = {
    str(column.field): column
    for column in LIST_COLUMNS
    if column.level == "candidate" and column.field and column not in (Lists.ids, Lists.features)
}
_BYTES_IN_MEMORY = 2**28
_ALIGNMENT = 64


@dataclass(frozen=True)
class Draft:
    """Each list has the candidates from its `start` on, in `order` if that is given."""

    lists: pl.DataFrame
    candidates: pl.DataFrame
    order: Indices | None = None
    # The clicks to join to it, with their `query_id`, their item's `id` and their `place`.
    clicks: pl.DataFrame | None = None

    def candidates_of(self, lists: pl.DataFrame) -> pl.DataFrame:
        members = members_of(lists["start"].to_numpy(), lists["length"].to_numpy())
        members = members if self.order is None else self.order[members]
        if len(members) and (np.diff(members) == 1).all():
            return self.candidates.slice(members[0], len(members))
        return self.candidates[members]


class Spool:
    """A frame that grows by chunks. Once it is large, they go to a file that is mapped back."""

    def __init__(self) -> None:
        self._held: list[pl.DataFrame] = []
        self._bytes = 0.0
        self._file: io.BufferedRandom | None = None
        self._spans: list[tuple[int, int]] = []

    def add(self, columns: Mapping[str, pl.Series | np.ndarray] | pl.DataFrame) -> None:
        chunk = columns if isinstance(columns, pl.DataFrame) else pl.DataFrame(dict(columns))
        self._bytes += chunk.estimated_size()
        if self._bytes < _BYTES_IN_MEMORY:
            self._held.append(chunk)
            return
        # It has no name, so that users' texts leave nothing behind, however the process ends.
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        packed = chunk.write_ipc(None, compat_level=pl.CompatLevel.newest()).getbuffer()
        self._spans.append((self._file.tell(), len(packed)))
        self._file.writelines([packed, bytes(-len(packed) % _ALIGNMENT)])

    def whole(self) -> pl.DataFrame:
        """Returns all the chunks. A column that is text in some is text in all."""
        if self._file:
            with self._file as file:
                file.flush()
                mapped = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            tables = (pa.ipc.open_file(mapped.slice(*span)).read_all() for span in self._spans)
            self._held += (pl.DataFrame(pl.from_arrow(t, rechunk=False)) for t in tables)
            self._file = None
        return pl.concat(self._held or [pl.DataFrame()], how="diagonal_relaxed", rechunk=False)


def column_of(frame: pl.DataFrame, name: str, dtype: type[pl.DataType] = pl.String) -> pl.Series:
    """Returns a column, which is blank if the frame lacks it."""
    if name in frame:
        return frame[name]
    return pl.repeat(None, len(frame), dtype=dtype, eager=True).alias(name)


def feature_names(frame: pl.DataFrame, prefix: str = "") -> list[str]:
    start = prefix + FEATURE
    return [name.removeprefix(start) for name in frame.columns if name.startswith(start)]


def with_fault(frame: pl.DataFrame, where: pl.Expr | pl.Series, why: pl.Expr) -> pl.DataFrame:
    """Gives the marked rows that fault, unless they have one."""
    if not frame.select(where).to_series().any():
        return frame
    return frame.with_columns(
        fault=pl.coalesce(column_of(frame, "fault"), pl.when(where).then(why))
    )
