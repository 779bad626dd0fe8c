"""CSV and TSV files, as spreadsheets and programs save them. Arrow parses them, as text.

Such a file may have a title above its header, and any common delimiter. Spreadsheets and pandas
quote a TSV file's cells as in CSV. Most other programs quote nothing, so that a quote is only a
character, and nothing in the file's name says which kind it is.
"""

import csv
import mmap
import re
import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from pickrank.errors import InputError, quote
from pickrank.ingest.column_names import TITLE_LINES, Renamer, distinct_names, header_among
from pickrank.ingest.job import Job
from pickrank.ingest.sheet import Sheet
from pickrank.system.storage import Location

_DELIMITERS = "\t;,|"
_TOTAL = r"^(?i:(grand |sub)?totals?|sum):?$"
_BLOCK = 2**22
_STRAY = "is not CSV; look for a stray quote"


class _Layout(NamedTuple):
    header: list[str]
    delimiter: str
    has_quoting: bool
    # Whether a space may stand before a quoted cell, which Arrow does not expect.
    has_spaced_quotes: bool


def delimited_sheets(
    blocks: Iterator[str], file: Location, job: Job, rename: Renamer
) -> Iterator[Sheet]:
    """Gives the rows under the names that the header has."""
    top = next(blocks).lstrip("\ufeff").split("\n", TITLE_LINES)
    cells, delimiters = zip(*map(_split, top[:-1]), strict=True)
    at, is_alone = header_among(cells, rename, f"{file} line")
    header, delimiter = ([top[at].strip('"')], "\t") if is_alone else (cells[at], delimiters[at])
    # A file with no name, which lets the whole text be searched without holding it.
    with tempfile.TemporaryFile() as plain:
        plain.write("\n".join(top[at + 1 :]).encode())
        plain.writelines(map(str.encode, blocks))
        if not plain.tell():
            return
        plain.flush()
        text = mmap.mmap(plain.fileno(), 0, access=mmap.ACCESS_READ)
    line, origin = at + 2, f"{file} line"
    has_quoting = text.find(b'"') >= 0 and not (delimiter == "\t" and _is_bare(text, len(header)))
    strays = set(_stray_lines(text, delimiter, line, origin)) if has_quoting else set()
    is_spaced = has_quoting and text.find(f'{delimiter} "'.encode()) >= 0
    layout = _Layout(header, delimiter, has_quoting, is_spaced)

    for frame, faults in _frames(text, layout, job.limits.body_bytes):
        breaks = np.zeros(len(frame), np.int64)
        if has_quoting:
            counts = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
            breaks += frame.select(counts).to_series().to_numpy()
        numbers = line + np.arange(len(frame)) + breaks.cumsum() - breaks
        line, places = line + len(frame) + breaks.sum(), job.places(origin, numbers)
        if breaks.any():
            job.note("rows_in_quotes", places[_hold_rows(frame, breaks, layout)])
        faults |= dict.fromkeys(np.flatnonzero(np.isin(numbers, list(strays))).tolist(), _STRAY)
        frame = _trimmed(frame, layout)
        columns = dict(zip(distinct_names(header), frame.get_columns(), strict=True))
        sheet = replace(Sheet.of(columns, places, file.parent), delimiter=delimiter, faults=faults)
        # Joined files repeat their header.
        is_header = pl.all_horizontal(pl.nth(n).eq_missing(h or None) for n, h in enumerate(header))
        is_row = frame.select(~(is_header | pl.all_horizontal(pl.all().is_null()))).to_series()
        totals = _totals(frame)
        job.note("total_row", places[totals])
        is_row = is_row.scatter(totals, False)
        yield sheet if is_row.all() else sheet[is_row.arg_true().to_numpy().astype(np.int64)]


def _totals(frame: pl.DataFrame) -> list[int]:
    """Finds the rows that a spreadsheet adds: the word "Total", and then sums and blanks."""
    rows = frame.with_row_index().filter(pl.nth(1).str.contains(_TOTAL))
    return [
        row
        for row, _, *cells in rows.rows()
        if None in cells and any(cells) and not re.search(r"[^\W\d]", "".join(filter(None, cells)))
    ]


def _split(line: str) -> tuple[list[str], str]:
    """Returns a line's cells, by the delimiter that gives the most."""
    options = [(_cells(line[:100_000], delimiter), delimiter) for delimiter in _DELIMITERS]
    return max(options, key=lambda option: len(option[0]))


def _cells(row: str, delimiter: str, quoting: Any = csv.QUOTE_MINIMAL) -> list[str]:
    """Returns a row's cells, without the blank ones at its end."""
    csv.field_size_limit(max(len(row), csv.field_size_limit()))
    read = csv.reader([row], delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    cells = [cell.strip() for cell in next(read, [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _sound_until(text: mmap.mmap, delimiter: str, start: int = 0, not_within: str = "") -> int:
    """Returns where the first quote stands that opens a cell and does not rightly close it."""
    edge = re.escape(delimiter) + r"\n"
    quoted = rf'(?<![^{edge}])"(?:[^"{not_within}]++|"")*+" *+(?=[{edge}])'
    match = re.compile(rf'(?:[^"]++|{quoted}|(?<=[^{edge}])")*+'.encode()).match(text, start)
    return match.end() if match else start


def _is_bare(text: mmap.mmap, width: int) -> bool:
    """Whether a TSV file quotes nothing: some quote is stray, or would swallow whole rows."""
    if (first := _sound_until(text, "\t", not_within=r"\t\n")) == len(text):
        return False
    text.seek(text.rfind(b"\n", 0, first) + 1)
    lines = filter(None, (text.readline(), text.readline()))
    are_rows = width > 1 and all(line.count(b"\t") == width - 1 for line in lines)
    return are_rows or _sound_until(text, "\t", first) < len(text)


def _stray_lines(text: mmap.mmap, delimiter: str, number: int, origin: str) -> Iterator[int]:
    """Gives the lines with a stray quote. One that swallows other lines cannot be skipped."""
    start = 0
    while (stray := _sound_until(text, delimiter, start)) < len(text):
        number += text[start:stray].count(b"\n")
        start = text.find(b"\n", stray)
        if text[stray:start].count(b'"') % 2:
            raise InputError(f"{origin} {number}: {_STRAY}")
        yield number


def _frames(
    text: mmap.mmap, layout: _Layout, longest_row: int
) -> Iterator[tuple[pl.DataFrame, dict[int, str]]]:
    """Gives all the rows in order, and why some of them do not fit the header."""
    names, odd, done = list(map(str, range(len(layout.header)))), deque[Any](), 0

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    # A block must hold any row, and small ones are parsed in half the time.
    starts = range(0, len(text), _BLOCK // 4)
    is_short = all(text.find(b"\n", start, start + starts.step) >= 0 for start in starts)
    block = _BLOCK if is_short and not layout.has_quoting else min(max(longest_row, _BLOCK), 2**30)
    reader = pyarrow.csv.open_csv(
        pa.BufferReader(pa.py_buffer(text)),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=block),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char=layout.has_quoting and '"',
            newlines_in_values=layout.has_quoting,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=False,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    # The last rows may all have been set aside.
    for batch in (each for part in (reader, [reader.schema.empty_table()]) for each in part):
        frame, own = pl.DataFrame(batch), list[Any]()
        while odd and odd[0].number <= done + len(frame) + len(own) + 1:
            own.append(odd.popleft())
        if own:
            yield _with_odd_rows(frame, {row.number - done - 1: row.text for row in own}, layout)
        elif len(frame):
            yield frame, {}
        done += len(frame) + len(own)


def _with_odd_rows(
    frame: pl.DataFrame, odd: dict[int, str], layout: _Layout
) -> tuple[pl.DataFrame, dict[int, str]]:
    """Puts back the rows with other numbers of cells. Blank cells at a row's end do no harm."""
    width, rows, faults = frame.width, [], {}
    for at, row in odd.items():
        cells = _cells(
            row, layout.delimiter, csv.QUOTE_MINIMAL if layout.has_quoting else csv.QUOTE_NONE
        )
        if len(cells) > width or (cells and row.count(layout.delimiter) < width - 1):
            faults[at] = (
                f"has {len(cells)} cells, and the header has {width}; fill the row, or put quotes "
                f"around a cell that holds {quote(layout.delimiter)}"
            )
        rows.append([*cells, *[""] * width][:width])
    is_odd = np.isin(np.arange(len(frame) + len(odd)), list(odd))
    joined = pl.concat([frame, pl.DataFrame(rows, schema=frame.schema, orient="row")])
    return joined[np.argsort(is_odd, kind="stable").argsort()], faults


def _hold_rows(frame: pl.DataFrame, breaks: np.ndarray, layout: _Layout) -> np.ndarray:
    """Returns the rows of several lines that each look like a row of their own."""
    rows, width = np.flatnonzero(breaks), frame.width
    lines = frame[rows].select(
        pl.concat_str(pl.all().fill_null(""), separator=layout.delimiter).str.split("\n")
    )
    counts = pl.element().str.count_matches(layout.delimiter, literal=True)
    are_rows = lines.to_series().list.eval((counts == width - 1).all()).list.first().to_numpy()
    # With two columns, two lines that have a comma each are often just a text.
    return np.asarray(rows[are_rows & ((breaks[rows] + 1) * width > 4)])


def _trimmed(frame: pl.DataFrame, layout: _Layout) -> pl.DataFrame:
    """Returns the cells without the space around them. A blank one becomes null."""
    cells = pl.all()
    if layout.has_spaced_quotes:
        inner = cells.str.strip_chars().str.slice(1).str.head(-1).str.replace_all('""', '"')
        cells = pl.when(cells.str.contains(r'^ +"([^"]|"")*" *$')).then(inner).otherwise(cells)
    trimmed = frame.select(cells.str.strip_chars())
    return trimmed.with_columns(each.replace("", None) for each in trimmed if (each == "").any())
