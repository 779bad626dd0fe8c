"""CSV and TSV files are read as spreadsheets save them.

Such a file may have a title above its header, any common delimiter, and decimal commas.
"""

import csv
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from pickrank.data.problems import Problems
from pickrank.data.readers.column_names import NUMBERS, OURS, VECTORS, Renamer, unknown_format
from pickrank.errors import InputError, quote
from pickrank.settings import Limits

_TITLE_LINES = 30
# In "1,234" or "1.234", the mark may be a decimal mark or a thousands separator.
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS_SEPARATOR = re.compile(r"[.,](?=\d{3}(?!\d))")

# Each line comes with its number in the file.
Lines = Iterator[tuple[int, str]]


def delimited_rows(
    lines: Lines, file: str, rename: Renamer, problems: Problems, limits: Limits
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each row's place, and its cells under the names that the header gives them."""
    csv.field_size_limit(limits.body_bytes)
    header_line, header, delimiter = _header(lines, file, rename)
    index_of = rename.names(tuple(header), f"{file} line {header_line}")
    parsers = _cell_parsers(index_of, delimiter)
    width = len(header)

    reader = csv.reader(
        (line for _, line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    while True:
        place = f"{file} line {header_line + reader.line_num + 1}"
        cells: list[Any] = []
        try:
            cells = [_cleaned(cell) for cell in next(reader)]
            if not any(cells) or cells[:width] == header:  # Joined files repeat their header.
                continue
            if len(cells) < width or any(cells[width:]):
                raise ValueError(
                    f"has {len(cells)} cells, and the header has {width}; fill the row, or put "
                    f"quotes around a cell that holds {quote(delimiter)}"
                )
            for index, parse in parsers.items():
                if cells[index] is not None:
                    cells[index] = parse(cells[index])
        except StopIteration:
            return
        except (UnicodeDecodeError, InputError):
            raise  # These concern the whole file, so they must not count as one broken row.
        except csv.Error as error:
            raise InputError(f"{place}: is not CSV ({error}); look for a stray quote") from None
        except ValueError as error:
            problems.broken(InputError(f"{place}: {error}"), cells)
        else:
            yield place, dict(zip(header, cells, strict=False))


def _header(lines: Lines, file: str, rename: Renamer) -> tuple[int, list[str], str]:
    """Finds the header, and returns its line number, its names and its delimiter.

    The header is the first line that has several columns, of which one is ours. Any lines above it
    are a title. If there is no header, the error quotes the widest line as the likeliest one.
    """
    widest_names: list[str] = []
    widest_place = file
    for number, line in itertools.islice(lines, _TITLE_LINES):
        with suppress(csv.Error):
            delimiter = csv.Sniffer().sniff(line[:4096], ",;\t|").delimiter
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = [cell.strip() for cell in cells]
            while names and not names[-1]:
                names.pop()
            place = f"{file} line {number}"
            if len(names) > 1 and OURS.intersection(rename.names(tuple(names), place)):
                return number, names, delimiter
            if len(names) > len(widest_names):
                widest_names, widest_place = names, place
    raise unknown_format(widest_names, widest_place)


def _cleaned(cell: str) -> str | None:
    """Trims a cell and normalizes its line breaks. A blank cell becomes None."""
    return cell.strip().replace("\r\n", "\n") or None


def _cell_parsers(index_of: dict[str, int], delimiter: str) -> dict[int, Callable[[str], Any]]:
    """Maps the index of each column of numbers or vectors to the function that reads its cells."""
    numbers = _NumberNormalizer(delimiter)
    parsers: dict[int, Callable[[str], Any]] = {}
    for name, index in index_of.items():
        if name in NUMBERS:
            parsers[index] = numbers.normalize
    for name, index in index_of.items():
        if name in VECTORS:
            parsers[index] = _vector
    return parsers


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
