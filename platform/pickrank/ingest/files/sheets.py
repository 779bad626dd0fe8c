"""The sheets of any source: files of each type, a DataFrame, or rows in memory."""

import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, count, islice
from os import PathLike
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pydantic_core import from_json

from pickrank.errors import InputError, first_line
from pickrank.ingest.column_names import Renamer, distinct_names
from pickrank.ingest.files import letor
from pickrank.ingest.files.delimited import delimited_sheets
from pickrank.ingest.files.finding import DELIMITED, JSON, PARQUET, WHAT_IS_READ, find_files
from pickrank.ingest.files.parquet import parquet_sheets
from pickrank.ingest.files.unpacking import Content, opened
from pickrank.ingest.files.workbook import workbook_sheets
from pickrank.ingest.job import Job
from pickrank.ingest.options import Data
from pickrank.ingest.sheet import Sheet
from pickrank.system.progress import with_lines
from pickrank.system.storage import Location

_ROWS = 8_192
_UNREADABLE = ("xz", "7z", "tar", "rar", "xls", "ods")
# Layouts that people bring and that are not read, by the start of their text.
_FOREIGN = {
    "fastText's lines; write them as a CSV file of `text,category`": r"__label__",
    "Rasa's YAML; write it as a CSV file of `text,category`": r"(.*\n){0,20}?nlu:\s*\n",
    "MIND's behaviours; write them as records, with `history` and `candidates`": (
        r"\d+\tU\d+\t.*\tN\d+-[01]\b"
    ),
}
# In a bulk file for OpenSearch or Elasticsearch, a line with such a key precedes each record.
_BULK_ACTIONS = ({"index"}, {"create"})


class _Unreadable(dict[str, Any]):
    """Stands for a row that is no object."""

    def __init__(self, why: str, value: Any) -> None:
        self.why, self.value = why, value


def sheets_of(
    data: Data, job: Job, rename: Renamer, leaving_out: Collection[Data] = ()
) -> Iterator[Iterator[Sheet]]:
    """Gives each file's sheets, with their columns under our names.

    A folder or glob skips the files in `leaving_out`, since a table of clicks or a catalogue may
    lie beside the data.
    """
    if not isinstance(data, str | PathLike):
        yield (_named(sheet, job, rename) for sheet in _in_memory(data, job))
        return
    paths = {Location.of(p).absolute() for p in leaving_out if isinstance(p, str | PathLike)}
    for file, partitions in find_files(Location.of(data), paths):
        yield (_named(sheet, job, rename) for sheet in _of_file(file, partitions, job, rename))


def _of_file(
    file: Location, partitions: Mapping[str, str | None], job: Job, rename: Renamer
) -> Iterator[Sheet]:
    encoding = job.reading.get("encoding")
    try:
        with opened(file, job.limits) as content:
            sheets = _of_content(content, job, rename)
            for sheet in with_lines(sheets, lambda rows: f"Read {rows:,} rows of {file}", len):
                lacking = ((name, v) for name, v in partitions.items() if name not in sheet)
                yield sheet.with_columns({name: [value] * len(sheet) for name, value in lacking})
    except UnicodeError:
        cure = "name its encoding, as in --encoding cp1252 or --encoding utf-16"
        raise InputError(f"{file}: is not {encoding or 'UTF-8'} text; {cure}") from None
    except (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file}: cannot be read ({first_line(error)})") from error


def _of_content(content: Content, job: Job, rename: Renamer) -> Iterator[Sheet]:
    """Reads a file as its suffix and its first line suggest."""
    file, kind = content.file, content.kind
    if kind in _UNREADABLE:
        raise InputError(f"{file}: is a .{kind} file, and {WHAT_IS_READ}")
    if kind in PARQUET:
        return parquet_sheets(content, job)
    if kind == "xlsx":
        return workbook_sheets(content, job, rename)
    blocks = content.blocks(job.reading.get("encoding"))
    first = next(blocks, "")
    opening, blocks = first.lstrip("\ufeff \t\n")[:10_000], chain([first], blocks)
    if not opening:
        if any(map(str.strip, blocks)):
            raise InputError(f"{file}: starts with megabytes of blank lines; remove them")
        return iter(())
    for what, pattern in _FOREIGN.items():
        if re.match(pattern, opening):
            raise InputError(f"{file}: {WHAT_IS_READ}, and this looks like {what}")
    is_forced = (job.reading.get("format") or "").lower() == "letor" and rename is job.rename
    if is_forced or letor.OPENING.match(opening):
        return letor.letor_sheets(content.whole_lines(blocks), file, job)
    if kind in DELIMITED or not (kind in JSON or opening[0] in "[{"):
        return delimited_sheets(content.whole_lines(blocks), file, job, rename)
    if not re.match(r"\[|\{ *\n", opening):
        return _json_lines(content.whole_lines(blocks), file, job)
    try:
        document = from_json("".join(content.as_one(blocks, "one JSON array")).lstrip("\ufeff"))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{file}: is not JSON ({error})") from None
    values = document if isinstance(document, list) else [document]
    return _of_values(values, f"{file} record", file.parent, job)


def _json_lines(blocks: Iterable[str], file: Location, job: Job) -> Iterator[Sheet]:
    numbers = count(1)
    for block in blocks:
        # Joined files may have a byte order mark on any line.
        lines = zip(block.split("\n")[:-1], numbers, strict=False)
        values = {n: _parsed(text) for line, n in lines if (text := line.strip("\ufeff \t"))}
        yield _of_objects(
            list(values.values()), job.places(f"{file} line", list(values)), file.parent
        )


def _parsed(line: str) -> Any:
    try:
        return from_json(line)
    except ValueError as error:
        cause = str(error).replace("line 1 ", "")
        return _Unreadable(f"is not JSON ({cause}); put one record a line", line)


def _of_values(values: Iterable[Any], origin: str, folder: Location, job: Job) -> Iterator[Sheet]:
    remaining, done = iter(values), 0
    while some := list(islice(remaining, _ROWS)):
        yield _of_objects(some, job.places(origin, done + 1 + np.arange(len(some))), folder)
        done += len(some)


def _of_objects(values: list[Any], places: np.ndarray, folder: Location) -> Sheet:
    if set(map(type, values)) == {dict}:
        sheet = Sheet.of_objects(values, places, folder)
        if sheet.columns.keys().isdisjoint(("_source", "index", "create")):
            return sheet
    kept = [row for row, value in enumerate(values) if not _is_bulk_action(value)]
    objects = [_document(values[row]) for row in kept]
    sheet = Sheet.of_objects(objects, places[kept], folder)
    unreadable = {row: each for row, each in enumerate(objects) if isinstance(each, _Unreadable)}
    sheet.faults.update({row: each.why for row, each in unreadable.items()})
    return replace(sheet, unparsed={row: each.value for row, each in unreadable.items()})


def _document(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return _Unreadable("is not an object, with `query` and `candidates`", value)
    # Documents that were exported from OpenSearch come wrapped.
    return source if isinstance(source := value.get("_source"), Mapping) else value


def _is_bulk_action(value: Any) -> bool:
    is_action = isinstance(value, Mapping) and value.keys() in _BULK_ACTIONS
    return is_action and isinstance(next(iter(value.values())), Mapping)


def _in_memory(data: Any, job: Job) -> Iterator[Sheet]:
    if isinstance(data, pl.DataFrame):
        columns: list[Any] = data.get_columns()
    elif hasattr(data, "itertuples"):
        columns = [_of_pandas(column) for _, column in data.items()]
    else:
        return _of_values(data, "record", Location("."), job)
    named = dict(zip(distinct_names(list(map(str, data.columns))), columns, strict=True))
    return iter([Sheet.of(named, job.places("record", 1 + np.arange(len(data))), Location("."))])


def _of_pandas(column: Any) -> Any:
    if column.dtype != object:
        return pl.from_pandas(column)
    return column.where(column.notna(), None).tolist()


def _named(sheet: Sheet, job: Job, rename: Renamer) -> Sheet:
    theirs = tuple(sheet.columns)
    place = job.where(sheet.places[0]) if len(sheet) else "the data"
    ours = {name: theirs[index] for name, index in rename.names(theirs, place).items()}
    return replace(sheet.renamed({old: new for new, old in ours.items()}), theirs=ours)
