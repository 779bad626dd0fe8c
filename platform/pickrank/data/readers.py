"""Reading files of picks into `Lists`."""

import io
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import from_json

from pickrank.data.lists import Lists, ListsBuilder
from pickrank.data.prepared import is_prepared, load_prepared
from pickrank.data.records import Record, parse
from pickrank.data.table import is_table, records_of_table
from pickrank.errors import InputError, first_line, quote
from pickrank.settings import Limits

Data = str | PathLike[str] | Iterable[Mapping[str, Any]]
# Each value comes with its place, such as "picks.jsonl line 7".
Placed = Iterator[tuple[str, Any]]


def read_lists(data: Data, dim: int | None = None) -> Lists:
    """Reads a file, or records in memory. `dim` is the vector length that a model needs."""
    limits = Limits.from_environment()
    if isinstance(data, str | PathLike):
        source = str(data)
        if is_prepared(Path(data)):
            return load_prepared(Path(data))
        values = _read_file(Path(data), limits)
    else:
        source = "the data"
        values = ((f"record {number}", value) for number, value in enumerate(data, 1))

    builder = ListsBuilder(limits, dim)
    for place, value in values:
        if not isinstance(value, Mapping):
            raise InputError(f"{place}: is not an object; a record has `query` and `candidates`")
        if (query_id := value.get("query_id")) is not None:
            place = f"{place} (query_id {quote(query_id)})"
        builder.add(parse(Record, value, place), place)
    if not len(lists := builder.build()):
        raise InputError(f"{source}: holds no records")
    return lists


def _read_file(path: Path, limits: Limits) -> Placed:
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "no such file"
        raise InputError(f"{path}: {problem}; give a JSON Lines or Parquet file")
    try:
        if path.suffix.lower() == ".parquet":
            yield from _parquet_records(path)
        else:
            yield from _json_lines(path, limits)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read ({first_line(error)})") from error


def _json_lines(path: Path, limits: Limits) -> Placed:
    with io.BufferedReader(pa.input_stream(path, compression="detect")) as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.body_bytes + 1), b""), 1):
            place = f"{path} line {number}"
            limits.check("body_bytes", len(line), f"or more bytes in {place}")
            try:
                if text := line.decode("utf-8-sig").strip():
                    yield place, from_json(text)
            except UnicodeDecodeError:
                raise InputError(f"{place}: is not UTF-8 text; save the file as UTF-8") from None
            except ValueError as error:
                cause = str(error).replace("line 1 ", "")
                raise InputError(f"{place}: is not JSON ({cause}); put one record a line") from None


def _parquet_records(path: Path) -> Placed:
    with pq.ParquetFile(path) as file:
        rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
        placed = ((f"{path} row {number}", row) for number, row in enumerate(rows, 1))
        yield from records_of_table(placed) if is_table(file.schema_arrow.names) else placed
