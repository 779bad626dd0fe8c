"""Rows are read from files, folders, globs, object stores and DataFrames.

This module knows the file types (JSON, CSV, TSV and Parquet), but not what the columns mean.
"""

import io
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from os import PathLike
from typing import Any, NamedTuple, TextIO

import pyarrow as pa
from pydantic_core import from_json

from pickrank.data.problems import LayoutError, Problems
from pickrank.data.readers.column_names import Renamer
from pickrank.data.readers.delimited import delimited_rows
from pickrank.data.readers.options import Data
from pickrank.data.readers.parquet import parquet_batches
from pickrank.data.readers.quoting import Lines
from pickrank.errors import InputError, first_line
from pickrank.settings import Limits
from pickrank.system.progress import log, with_lines
from pickrank.system.storage import Location

_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}
_JSON = ("jsonl", "ndjson", "json")
_PARQUET = ("parquet", "pq")
_DELIMITED = ("csv", "tsv")
_IN_FOLDERS = (*_JSON, *_PARQUET, *_DELIMITED)
_UNREADABLE = ("zip", "xz", "7z", "tar", "xls", "xlsx", "ods")
# Up to this size once unpacked, a file may expand by any factor.
_ALWAYS_UNPACKED_BYTES = 2**28
# In a bulk file for OpenSearch or Elasticsearch, a line with such a key precedes each record.
_BULK_ACTIONS = ({"index"}, {"create"})
# Jobs leave markers such as _SUCCESS, and editors leave hidden files.
_HIDDEN = re.compile(r"(^|/)[._]")
# A glob is the folders before the first wildcard, and then a pattern.
_GLOB = re.compile(r"(?P<folder>[^*?[]*/)?(?P<pattern>[^/]*[*?[].*)")

# Each value comes with its place in the data, for messages.
Placed = Iterator[tuple[str, Any]]


class Row(NamedTuple):
    """A row is one object of the user's data, or a record made from some, with its origin."""

    place: str  # such as "picks.jsonl line 7"
    cells: dict[str, Any]
    folder: Location  # where its images' paths start


@dataclass(frozen=True)
class RowReader:
    """A row reader yields the rows of any data source, with their columns under our names."""

    rename: Renamer
    problems: Problems
    limits: Limits
    # Whether a column holds a feature, whose cells a CSV file must give their kinds.
    is_feature: Callable[[str], bool]

    def rows(self, data: Data, leaving_out: Collection[Data] = ()) -> Iterator[Row]:
        """Yields the rows of `data`, file by file.

        A folder or glob skips the files in `leaving_out`, since a table of clicks or a catalogue
        may lie beside the data.
        """
        if not isinstance(data, str | PathLike):
            yield from self._named(_in_memory(data), Location("."))
            return
        paths = [other for other in leaving_out if isinstance(other, str | PathLike)]
        left_out = {Location.of(path).absolute() for path in paths}
        for file in find_files(Location.of(data), left_out):
            try:
                values = with_lines(self._values(file), partial(_rows_read, file))
                yield from self._named(values, file.parent)
            except UnicodeDecodeError:
                raise InputError(f"{file}: is not UTF-8 text; save the file as UTF-8") from None
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"{file}: cannot be read ({first_line(error)})") from error

    def _named(self, values: Placed, folder: Location) -> Iterator[Row]:
        for place, value in values:
            try:
                if not isinstance(value, Mapping):
                    raise InputError(f"{place}: is not an object, with `query` and `candidates`")
                if len(value) == 1 and _is_bulk_action(value):
                    continue
                # Documents that were exported from OpenSearch come wrapped.
                source = value.get("_source")
                document = source if isinstance(source, Mapping) else value
                cells = self.rename(document, place)
            except InputError as error:
                self.problems.broken(error, value)
            else:
                yield Row(place, cells, folder)

    def _values(self, file: Location) -> Placed:
        kind, compression = _kind(file.name)
        if kind in _UNREADABLE:
            raise InputError(f"{file}: pickrank reads no .{kind}; give JSON, CSV, TSV or Parquet")
        with file.open(compression) as stream:
            if kind in _PARQUET:
                # Parquet needs to seek, which a decompressing stream cannot do.
                seekable = pa.BufferReader(stream.read()) if compression else stream
                yield from self._parquet(seekable, file)
            else:
                text = io.TextIOWrapper(io.BufferedReader(stream), "utf-8-sig", newline="")
                yield from self._text_values(text, kind, file)

    def _text_values(self, text: TextIO, kind: str, file: Location) -> Placed:
        """Reads CSV, TSV, a JSON document or JSON Lines, as the suffix and first line suggest."""
        lines = self._lines(text, file)
        first = next(((number, line) for number, line in lines if line.strip()), None)
        if first is None:
            return
        lines = itertools.chain([first], lines)
        _, first_text = first
        opening = first_text.strip()

        is_json = kind in _JSON or (kind not in _DELIMITED and opening[0] in "[{")
        if not is_json:
            yield from delimited_rows(
                lines, str(file), self.rename, self.problems, self.limits, self.is_feature
            )
        elif opening.startswith("[") or opening == "{":
            document = first_text + text.read(self.limits.json_bytes)
            yield from self._json_document(document, file)
        else:
            yield from self._json_lines(lines, file)

    def _lines(self, text: TextIO, file: Location) -> Lines:
        """Yields numbered lines, and refuses an overlong line before it can fill memory."""
        limit, unpacked, most = self.limits.body_bytes, 0, self._most_unpacked(file)
        for number in itertools.count(1):
            line = text.readline(limit + 1)
            if not line:
                return
            # The first line may be a whole JSON array, which has a limit of its own.
            is_json_array = number == 1 and line.startswith("[")
            if len(line) > limit and not is_json_array:
                self.limits.check("body_bytes", len(line), f"or more bytes in {file} line {number}")
            if (unpacked := unpacked + len(line)) > most:
                raise self._expands_too_much(file)
            yield number, line

    def _parquet(self, stream: pa.NativeFile, file: Location) -> Placed:
        numbers, unpacked, most = itertools.count(1), 0, self._most_unpacked(file)
        for batch in parquet_batches(stream, str(file), self.limits):
            if (unpacked := unpacked + batch.nbytes) > most:
                raise self._expands_too_much(file)
            for row in batch.to_pylist():
                yield f"{file} row {next(numbers)}", row

    def _most_unpacked(self, file: Location) -> float:
        size = file.size()  # A pipe has none.
        return (
            math.inf if size is None else max(_ALWAYS_UNPACKED_BYTES, self.limits.expansion * size)
        )

    def _expands_too_much(self, file: Location) -> LayoutError:
        return LayoutError(
            f"{file}: unpacks to over {self.limits.expansion:,} times its size; give repeated "
            "texts once in a --catalogue, or raise PICKRANK_MAX_EXPANSION"
        )

    def _json_lines(self, lines: Lines, file: Location) -> Placed:
        for number, line in lines:
            # Joined files may have a byte order mark on any line.
            line = line.strip().removeprefix("\ufeff")
            if not line:
                continue
            place = f"{file} line {number}"
            try:
                value = from_json(line)
            except ValueError as error:
                cause = str(error).replace("line 1 ", "")
                problem = InputError(f"{place}: is not JSON ({cause}); put one record a line")
                self.problems.broken(problem, line)
            else:
                yield place, value

    def _json_document(self, text: str, file: Location) -> Placed:
        self.limits.check("json_bytes", len(text), f"or more bytes in {file}, one JSON array,")
        try:
            document = from_json(text)
        except ValueError as error:
            raise InputError(f"{file}: is not JSON ({error})") from None
        values = document if isinstance(document, list) else [document]
        for number, value in enumerate(values, 1):
            yield f"{file} record {number}", value


def find_files(source: Location, leaving_out: Collection[Location] = ()) -> list[Location]:
    """Lists the files that a path names, whether it is a folder, a single file or a glob."""
    if source.is_folder():
        folder = source
        names = _data_files_in(folder)
    elif source.exists():
        return [source]
    elif glob := _GLOB.fullmatch(source.uri):
        folder = Location.of(glob["folder"] or ".")
        names = [name for name in folder.files() if _matches(name, glob["pattern"])]
    else:
        raise InputError(f"{source}: no such file or folder")
    files = [folder / name for name in names]
    files = [file for file in files if file.absolute() not in leaving_out]
    if not files:
        raise InputError(f"{source}: has no JSON, CSV, TSV or Parquet file")
    return files


def _data_files_in(folder: Location) -> list[str]:
    """Lists the names of a folder's data files, and warns if it has other visible files."""
    visible = [name for name in folder.files() if not _HIDDEN.search(name)]
    names = [name for name in visible if _kind(name)[0] in _IN_FOLDERS]
    others = sorted(set(visible).difference(names))
    if others:
        log.warning(f"{len(others):,} files in {folder} are not read, such as {others[0]}")
    return names


def _matches(name: str, pattern: str) -> bool:
    """Says whether a file's name fits a glob pattern, in which only ** crosses folders."""
    if "**" in pattern:
        return fnmatchcase(name, pattern.replace("**/", "*"))
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)


def _kind(name: str) -> tuple[str, str | None]:
    """Returns a file's type and compression, such as ("csv", "gzip") for "Picks.CSV.gz"."""
    suffixes = name.lower().split(".")[1:]
    compression = None
    if suffixes and suffixes[-1] in _COMPRESSIONS:
        compression = _COMPRESSIONS[suffixes.pop()]
    kind = suffixes[-1] if suffixes else ""
    return kind, compression


def _is_bulk_action(value: Mapping[Any, Any]) -> bool:
    return value.keys() in _BULK_ACTIONS and isinstance(next(iter(value.values())), Mapping)


def _rows_read(file: Location, count: int) -> str:
    return f"Read {count:,} rows of {file}"


def _in_memory(data: Any) -> Placed:
    is_data_frame = hasattr(data, "itertuples")
    values = _data_frame_rows(data) if is_data_frame else data
    for number, value in enumerate(values, 1):
        yield f"record {number}", value


def _data_frame_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    """Yields a DataFrame's rows as dictionaries, with None for each missing value."""
    columns = frame.columns
    # Only a column of objects can hold None. A numeric one would turn it back into NaN.
    with_nones = frame.astype(object).where(frame.notna(), None)
    for row in with_nones.itertuples(index=False, name=None):
        yield dict(zip(columns, row, strict=True))
