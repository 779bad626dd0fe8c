"""Excel workbooks, of which the first sheet that has any rows is read."""

import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from pickrank.errors import InputError, first_line, quote
from pickrank.ingest.column_names import TITLE_LINES, Renamer, distinct_names, header_among
from pickrank.ingest.files.unpacking import Content
from pickrank.ingest.job import Job
from pickrank.ingest.sheet import Sheet
from pickrank.system.progress import log

_ROWS = 8_192
# A number that a workbook holds has at most 15 digits, so a longer id has lost some.
_MOST_EXACT = 10**15


def workbook_sheets(content: Content, job: Job, rename: Renamer) -> Iterator[Sheet]:
    file, rows = content.file, _rows(content)
    if not (top := list(islice(rows, TITLE_LINES))):
        return
    texts = [["" if cell is None else str(cell) for cell in cells] for _, cells in top]
    at, _ = header_among(texts, rename, f"{file} row")
    names, rows = distinct_names(texts[at]), chain(top[at + 1 :], rows)
    while some := dict(islice(rows, _ROWS)):
        objects = [
            dict(zip(names, chain(cells, [None] * len(names)), strict=False))
            for cells in some.values()
        ]
        sheet = Sheet.of_objects(objects, job.places(f"{file} row", list(some)), file.parent)
        yield replace(sheet, delimiter="\t")


def _rows(content: Content) -> Iterator[tuple[int, list[Any]]]:
    """Gives the rows that are not blank, with their numbers."""
    import openpyxl  # Slow to import.

    stream = content.seekable()
    unpacked = sum(part.file_size for part in zipfile.ZipFile(stream).infolist())
    content.limits.check("json_bytes", unpacked, f"bytes in the workbook {content.file}")
    try:
        with warnings.catch_warnings(action="ignore"):  # Of the styles that it does not know.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in visible:
            sheet.reset_dimensions()
        filled = [each for each in visible if any(map(any, islice(each.values, TITLE_LINES)))]
        if others := [sheet.title for sheet in filled[1:]]:
            log.warning(f"{content.file}: only its first sheet is read, and not {quote(others)}")
        for number, row in enumerate(filled[0].values if filled else (), 1):
            cells = list(map(_cell, row))
            while cells and cells[-1] is None:
                cells.pop()
            if cells:
                yield number, cells
    except (KeyError, ValueError, SyntaxError, TypeError) as error:
        raise InputError(f"{content.file}: is no workbook ({first_line(error)})") from error


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip() or None
    return f"{value:E}" if isinstance(value, int | float) and abs(value) >= _MOST_EXACT else value
