"""Rows from files, folders, globs, object stores and DataFrames."""

import io
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from os import PathLike
from typing import Any, NamedTuple, TextIO

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import from_json

from pickrank.data.problems import Problems
from pickrank.data.readers.column_names import Renamer
from pickrank.data.readers.delimited import delimited_rows
from pickrank.data.readers.options import Data
from pickrank.errors import InputError, first_line
from pickrank.settings import Limits
from pickrank.system.progress import log
from pickrank.system.storage import Location

_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}
_JSON = ("jsonl", "ndjson", "json")
_PARQUET = ("parquet", "pq")
_IN_FOLDERS = (*_JSON, *_PARQUET, "csv", "tsv")
_UNREADABLE = ("zip", "xz", "7z", "tar", "xls", "xlsx", "ods")
_ROWS_PER_BATCH = 512

Placed = Iterator[tuple[str, Any]]


class Row(NamedTuple):
    place: str  # such as "picks.jsonl line 7"
    cells: dict[str, Any]
    folder: Location  # where its images' paths start


@dataclass(frozen=True)
class RowReader:
    rename: Renamer
    problems: Problems
    limits: Limits

    def rows(self, data: Data, leaving_out: Collection[Data] = ()) -> Iterator[Row]:
        """`leaving_out` is for files that lie in the same folder and play another part."""
        if not isinstance(data, str | PathLike):
            yield from self._named(_in_memory(data), Location("."))
            return
        others = {Location.of(o).absolute() for o in leaving_out if isinstance(o, str | PathLike)}
        for file in find_files(Location.of(data), others):
            try:
                yield from self._named(self._values(file), file.parent)
            except UnicodeDecodeError:
                raise InputError(f"{file}: is not UTF-8 text; save the file as UTF-8") from None
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"{file}: cannot be read ({first_line(error)})") from error

    def _named(self, values: Placed, folder: Location) -> Iterator[Row]:
        for place, value in values:
            try:
                if not isinstance(value, Mapping):
                    raise InputError(f"{place}: is not an object, with `query` and `candidates`")
                # Documents that were exported from OpenSearch come wrapped.
                inner = value.get("_source")
                cells = self.rename(inner if isinstance(inner, Mapping) else value, place)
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
                yield from _parquet(pa.BufferReader(stream.read()) if compression else stream, file)
                return
            text = io.TextIOWrapper(io.BufferedReader(stream), "utf-8-sig", newline="")
            lines = self._lines(text, file)
            first = next(((number, line) for number, line in lines if line.strip()), None)
            if first is None:
                return
            opening = first[1].lstrip()[0]
            if kind not in _JSON and (kind in _IN_FOLDERS or opening not in "[{"):
                numbered = itertools.chain([first], lines)
                yield from delimited_rows(
                    numbered, str(file), self.rename, self.problems, self.limits
                )
            elif opening == "[" or first[1].strip() == "{":
                yield from self._json_document(first[1] + text.read(self.limits.json_bytes), file)
            else:
                yield from self._json_lines(itertools.chain([first], lines), file)

    def _lines(self, text: TextIO, file: Location) -> Iterator[tuple[int, str]]:
        limit = self.limits.body_bytes
        for number, line in enumerate(iter(lambda: text.readline(limit + 1), ""), 1):
            # The first line may be a whole JSON array, which has a limit of its own.
            if len(line) > limit and not (number == 1 and line.startswith("[")):
                self.limits.check("body_bytes", len(line), f"or more bytes in {file} line {number}")
            yield number, line

    def _json_lines(self, lines: Iterator[tuple[int, str]], file: Location) -> Placed:
        for number, line in lines:
            if not (line := line.strip().removeprefix("\ufeff")):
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
        for number, value in enumerate(document if isinstance(document, list) else [document], 1):
            yield f"{file} record {number}", value


def find_files(source: Location, leaving_out: Collection[Location] = ()) -> list[Location]:
    if source.is_folder():
        folder = source
        # Jobs leave markers such as _SUCCESS, and editors leave hidden files.
        visible = [name for name in source.files() if not re.search(r"(^|/)[._]", name)]
        names = [name for name in visible if _kind(name)[0] in _IN_FOLDERS]
        if others := sorted(set(visible).difference(names)):
            log.warning(f"{len(others):,} files in {source} are not read, such as {others[0]}")
    elif source.exists():
        return [source]
    elif glob := re.fullmatch(r"([^*?[]*/)?([^/]*[*?[].*)", source.uri):
        folder = Location.of(glob[1] or ".")
        names = [name for name in folder.files() if _matches(name, glob[2])]
    else:
        raise InputError(f"{source}: no such file or folder")
    if not (files := [folder / n for n in names if (folder / n).absolute() not in leaving_out]):
        raise InputError(f"{source}: has no JSON, CSV, TSV or Parquet file")
    return files


def _matches(name: str, pattern: str) -> bool:
    """Only ** crosses folders."""
    if "**" in pattern:
        return fnmatchcase(name, pattern.replace("**/", "*"))
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)


def _kind(name: str) -> tuple[str, str | None]:
    """ "Picks.CSV.gz" → ("csv", "gzip")."""
    suffixes = name.lower().split(".")[1:]
    compression = (
        _COMPRESSIONS[suffixes.pop()] if suffixes and suffixes[-1] in _COMPRESSIONS else None
    )
    return suffixes[-1] if suffixes else "", compression


def _parquet(stream: pa.NativeFile, file: Location) -> Placed:
    batches = pq.ParquetFile(stream).iter_batches(_ROWS_PER_BATCH)
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        yield f"{file} row {number}", row


def _in_memory(data: Any) -> Placed:
    if hasattr(data, "itertuples"):
        cells = data.astype(object).where(data.notna(), None).itertuples(index=False, name=None)
        data = (dict(zip(columns, row, strict=True)) for columns in [data.columns] for row in cells)
    return ((f"record {number}", value) for number, value in enumerate(data, 1))
