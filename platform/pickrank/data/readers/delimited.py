"""CSV and TSV, as spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from pickrank.data.problems import Problems
from pickrank.data.readers.column_names import NUMBERS, OURS, VECTORS, Renamer, unknown_format
from pickrank.errors import InputError, quote
from pickrank.settings import Limits

_TITLE_LINES = 30

Lines = Iterator[tuple[int, str]]


def delimited_rows(
    lines: Lines, file: str, rename: Renamer, problems: Problems, limits: Limits
) -> Iterator[tuple[str, dict[str, Any]]]:
    csv.field_size_limit(limits.body_bytes)
    header_line, header, delimiter = _header(lines, file, rename)
    ours = rename.names(tuple(header), f"{file} line {header_line}")
    numbers = _Numbers(delimiter)
    readers = {index: numbers.read for name, index in ours.items() if name in NUMBERS}
    readers |= {index: _vector for name, index in ours.items() if name in VECTORS}
    width = len(header)

    reader = csv.reader(
        (line for _, line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    while True:
        place = f"{file} line {header_line + reader.line_num + 1}"
        cells: list[Any] = []
        try:
            cells = [cell.strip().replace("\r\n", "\n") or None for cell in next(reader)]
            if not any(cells) or cells[:width] == header:  # Joined files repeat their header.
                continue
            if len(cells) < width or any(cells[width:]):
                raise ValueError(
                    f"has {len(cells)} cells, and the header has {width}; fill the row, or put "
                    f"quotes around a cell that holds {quote(delimiter)}"
                )
            for index, read in readers.items():
                cells[index] = cells[index] and read(cells[index])
        except StopIteration:
            return
        except (UnicodeDecodeError, InputError):
            raise
        except csv.Error as error:
            raise InputError(f"{place}: is not CSV ({error}); look for a stray quote") from None
        except ValueError as error:
            problems.broken(InputError(f"{place}: {error}"), cells)
        else:
            yield place, dict(zip(header, cells, strict=False))


def _header(lines: Lines, file: str, rename: Renamer) -> tuple[int, list[str], str]:
    """The first line that names a column of ours among several. What is above it is a title."""
    widest: tuple[list[str], str] = [], file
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
            widest = max(widest, (names, place), key=lambda found: len(found[0]))
    raise unknown_format(*widest)


class _Numbers:
    """Reads decimal commas, and refuses a number whose one mark could also group thousands."""

    def __init__(self, delimiter: str) -> None:
        # What the file has shown so far. Until then, semicolons allow either.
        self._decimal_marks = ",." if delimiter == ";" else "."

    def read(self, cell: str) -> str:
        cell = re.sub(r"\s", "", cell).replace("−", "-")
        if not (marks := re.findall(r"[.,]", cell)):
            return cell
        if len(marks) > 1 and marks[0] == marks[-1]:
            return re.sub(r"[.,](?=\d{3}(?!\d))", "", cell)
        if not re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell):
            self._decimal_marks = marks[-1]
        elif marks[0] not in self._decimal_marks:
            raise ValueError(f"{quote(cell)} could be a decimal or thousands; write it one way")
        return cell.replace("." if marks[-1] == "," else ",", "").replace(",", ".")


def _vector(cell: str) -> Any:
    return from_json(cell) if cell.startswith("[") else cell
