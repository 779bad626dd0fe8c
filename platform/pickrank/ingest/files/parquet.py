"""Parquet files are read a bounded batch at a time, since a small file can stand for gigabytes."""

from collections.abc import Iterator
from functools import cache, partial
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pickrank.ingest.column_names import distinct_names
from pickrank.ingest.files.unpacking import Content
from pickrank.ingest.job import Job
from pickrank.ingest.sheet import Sheet
from pickrank.settings import Limits

_MOST_ROWS, _ROWS_FOR_DICTIONARY = 2**18, 512
_BATCH_BYTES = 2**26
_BYTES_PER_NUMBER = 8


def parquet_sheets(content: Content, job: Job) -> Iterator[Sheet]:
    file, done, unpacked = content.file, 0, 0
    for batch in parquet_batches(content.seekable(), str(file), job.limits):
        content.check_expansion(unpacked := unpacked + batch.nbytes, file.size() or 0)
        places = job.places(f"{file} row", done + 1 + np.arange(len(batch)))
        done += len(batch)
        # A nested column is read as JSON would be, and only if it is used.
        columns = (
            each.to_pylist if pa.types.is_nested(each.type) else partial(pl.Series, each)
            for each in batch.columns
        )
        named = zip(distinct_names(batch.schema.names), map(cache, columns), strict=True)
        yield Sheet(dict(named), places, file.parent)


def parquet_batches(stream: IO[bytes], file: str, limits: Limits) -> Iterator[pa.RecordBatch]:
    """Yields the file's rows in batches of a bounded size."""
    parquet = pq.ParquetFile(stream)
    for group in range(parquet.num_row_groups):
        row_bytes = _row_bytes(stream, parquet.metadata, group)
        limits.check("json_bytes", row_bytes, f"bytes, which one row of {file} may take,")
        # As Python's objects, nested values take about ten times their size.
        size = row_bytes * (8 if any(map(pa.types.is_nested, parquet.schema_arrow.types)) else 1)
        rows = min(max(_BATCH_BYTES // max(size, 1), 1), _MOST_ROWS)
        yield from parquet.iter_batches(rows, row_groups=[group])


def _row_bytes(stream: IO[bytes], metadata: pq.FileMetaData, group: int) -> int:
    """Estimates from above what one row of a row group takes once it is decoded."""
    rows, total = metadata.row_group(group), 0.0
    for column in map(rows.column, range(rows.num_columns)):
        value_bytes = max(
            column.total_uncompressed_size / max(column.num_values, 1), _BYTES_PER_NUMBER
        )
        # Two encodings store a repeated text only once, so its size in the file says little.
        if "DELTA_BYTE_ARRAY" in column.encodings:
            value_bytes = max(value_bytes, min(column.total_uncompressed_size, _BATCH_BYTES // 64))
        elif column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page:
            value_bytes = max(value_bytes, _longest_entry(stream, metadata, group, column))
        total += value_bytes * column.num_values
    return int(total / max(rows.num_rows, 1))


def _longest_entry(stream: IO[bytes], metadata: pq.FileMetaData, group: int, column: Any) -> int:
    """Returns the length of the longest text in a column's dictionary, without expanding any."""
    path = column.path_in_schema
    packed = pq.ParquetFile(stream, metadata=metadata, read_dictionary=[path])
    first_rows = next(
        packed.iter_batches(_ROWS_FOR_DICTIONARY, row_groups=[group], columns=[path]), None
    )
    if first_rows is None or not first_rows.num_columns:
        return 0
    values = first_rows.column(0)
    while pa.types.is_nested(values.type):
        values = values.field(0) if pa.types.is_struct(values.type) else values.values
    if not pa.types.is_dictionary(values.type):
        return 0
    return int(pc.max(pc.binary_length(values.dictionary)).as_py() or 0)
