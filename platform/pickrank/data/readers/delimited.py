"""CSV and TSV files are read as spreadsheets save them.

Such a file may have a title above its header, any common delimiter, and decimal commas.
"""

import ast
import csv
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from pickrank.data.problems import Problems
from pickrank.data.readers.column_names import (
    CATEGORY_NAMES,
    IDS,
    KNOWN_NAMES,
    NUMBERS,
    TEXT_NAMES,
    VECTORS,
    Renamer,
    distinct_names,
    format_of,
    unknown_format,
)
from pickrank.data.readers.quoting import Lines, split_rows
from pickrank.errors import InputError, quote
from pickrank.settings import Limits

_MAY_HOLD_LIST = re.compile(
    r"candidates|prompt|rejected|completion|conversations|(pos|neg)(\w*ives?)?"
)
_TITLE_LINES = 30
_ROWS_LOOKED_AHEAD = 200
# In "1,234" or "1.234", the mark may be a decimal mark or a thousands separator.
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS_SEPARATOR = re.compile(r"[.,](?=\d{3}(?!\d))")
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d*)[.,]0+")
_FRACTION = re.compile(r"-?\d+[.,]0*[1-9]\d*")
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+[eE]\+\d\d")


def delimited_rows(
    lines: Lines, file: str, rename: Renamer, problems: Problems, limits: Limits
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each row's place, and its cells under the names that the header gives them."""
    csv.field_size_limit(limits.body_bytes)
    header_line, header, delimiter, lines = _header(lines, file, rename)
    index_of = rename.names(tuple(header), f"{file} line {header_line}")
    width, rows = len(header), split_rows(lines, file, delimiter, len(header), problems)
    first_rows = list(itertools.islice(rows, _ROWS_LOOKED_AHEAD))
    parsers = _cell_parsers(index_of, delimiter, [texts for _, texts in first_rows])
    names = distinct_names(header)

    for place, texts in itertools.chain(first_rows, rows):
        cells: list[Any] = [_cleaned(text) for text in texts]
        if not any(cells) or cells[:width] == header:  # Joined files repeat their header.
            continue
        try:
            if len(cells) < width or any(cells[width:]):
                raise ValueError(
                    f"has {len(cells)} cells, and the header has {width}; fill the row, or put "
                    f"quotes around a cell that holds {quote(delimiter)}"
                )
            for index, parse in parsers.items():
                if cells[index] is not None:
                    cells[index] = parse(cells[index])
        except ValueError as error:
            problems.broken(InputError(f"{place}: {error}"), cells)
        else:
            yield place, dict(zip(names, cells, strict=False))


def _header(lines: Lines, file: str, rename: Renamer) -> tuple[int, list[str], str, Lines]:
    """Finds the header, and returns its line number, its names, its delimiter and the later lines.

    The header is the first line with two columns that pickrank knows, or else with one. Any lines
    above it are a title. If there is no header, the error quotes the widest line as the likeliest.
    """
    top = list(itertools.islice(lines, _TITLE_LINES))
    best: tuple[int, list[str], str] | None = None
    for index, (number, line) in enumerate(top):
        names, delimiter = _names_in(line)
        if len(names) < 2:
            continue
        if known := KNOWN_NAMES.intersection(rename.names(tuple(names), f"{file} line {number}")):
            best = (index, names, delimiter) if len(known) > 1 or not best else best
        if len(known) > 1:
            break
    if best:
        index, names, delimiter = best
        return top[index][0], names, delimiter, itertools.chain(top[index + 1 :], lines)
    # Texts to rank need no second column.
    number, line = top[0]
    if {"query", *TEXT_NAMES}.intersection(rename.names((line.strip('"\r\n'),), file)):
        return number, [line.strip('"\r\n')], "\t", itertools.chain(top[1:], lines)
    number, line = max(top, key=lambda numbered: len(_names_in(numbered[1])[0]))
    raise unknown_format(_names_in(line)[0] or [line.strip()], f"{file} line {number}")


def _names_in(line: str) -> tuple[list[str], str]:
    """Returns a line's cells and its delimiter, or no cells if it has no delimiter."""
    try:
        delimiter = csv.Sniffer().sniff(line[:4096], ",;\t|").delimiter
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [], ""
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names, delimiter


def _cleaned(cell: str) -> str | None:
    """Trims a cell and normalizes its line breaks. A blank cell becomes None."""
    return cell.strip().replace("\r\n", "\n") or None


def _cell_parsers(
    index_of: dict[str, int], delimiter: str, first_rows: list[list[str]]
) -> dict[int, Callable[[str], Any]]:
    """Maps the index of each column of ids, numbers or vectors to the function that reads it."""
    numbers = _NumberNormalizer(delimiter)
    # Where there are no candidates, `label` is a category.
    is_labels = format_of(tuple(index_of)) is None
    parsers: dict[int, Callable[[str], Any]] = {}
    for name, index in index_of.items():
        if name in IDS or (is_labels and name in CATEGORY_NAMES):
            # Beside an id such as 2.1, the id 2.0 is not the number 2.
            cells = (row[index].strip() for row in first_rows if index < len(row))
            parsers[index] = _list_or_text if any(map(_FRACTION.fullmatch, cells)) else _id
        elif _MAY_HOLD_LIST.fullmatch(name):
            parsers[index] = _list_or_text
        elif name in NUMBERS:
            parsers[index] = numbers.normalize
        elif name in VECTORS:
            parsers[index] = _vector
    return parsers


def _id(cell: str) -> str:
    """Reads an id that a spreadsheet or pandas may have saved as a number, such as 7001.0."""
    if _ROUNDED_NUMBER.fullmatch(cell):
        raise ValueError(f"the id {quote(cell)} has lost its last digits; save its column as text")
    whole_number = _WHOLE_NUMBER.fullmatch(cell)
    return whole_number[1] if whole_number else _list_or_text(cell)


def _list_or_text(cell: str) -> Any:
    """Reads a list of texts or of objects, as pandas or JSON writes one in a cell."""
    if cell.startswith(("['", '["', "[{", "[]")):
        with suppress(ValueError):
            return from_json(cell)
        # NumPy leaves out the commas, and Python would then join the texts.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(re.sub(r"""(?<=['"}])\s+(?=['"{])""", ", ", cell))
    return cell


class _NumberNormalizer:
    """This rewrites a file's numbers with a decimal point and without thousands separators.

    A number such as "1,234" is ambiguous. It is read as a decimal if its mark is one that the file
    uses for decimals, and is refused otherwise, because a wrong guess is off by a factor of 1,000.
    """

    def __init__(self, delimiter: str) -> None:
        # Until a number shows the file's decimal mark, a file with semicolons may use either.
        self._decimal_marks = ",." if delimiter == ";" else "."

    def normalize(self, cell: str) -> str:
        cell = re.sub(r"\s", "", cell).replace("−", "-")
        marks = re.findall(r"[.,]", cell)
        if not marks:
            return cell
        if len(marks) > 1 and marks[0] == marks[-1]:
            # A decimal mark cannot occur twice, so these separate thousands, as in "1,234,567".
            return _THOUSANDS_SEPARATOR.sub("", cell)

        decimal_mark = marks[-1]
        if not _AMBIGUOUS_NUMBER.fullmatch(cell):
            self._decimal_marks = decimal_mark
        elif decimal_mark not in self._decimal_marks:
            raise ValueError(f"{quote(cell)} could be a decimal or thousands; write it one way")
        thousands_separator = "." if decimal_mark == "," else ","
        return cell.replace(thousands_separator, "").replace(",", ".")


def _vector(cell: str) -> Any:
    return from_json(cell) if cell.startswith("[") else cell
