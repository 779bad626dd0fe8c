"""CSV and TSV files are read as spreadsheets save them.

Such a file may have a title above its header, any common delimiter, and decimal commas.
"""

import csv
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from pickrank.data.problems import Problems
from pickrank.data.readers.cells import cell_parsers
from pickrank.data.readers.column_names import (
    KNOWN_NAMES,
    TEXT_NAMES,
    Renamer,
    distinct_names,
    unknown_format,
)
from pickrank.data.readers.quoting import Lines, split_rows
from pickrank.errors import InputError, quote
from pickrank.settings import Limits

_TITLE_LINES = 30
_ROWS_LOOKED_AHEAD = 200


def delimited_rows(
    lines: Lines,
    file: str,
    rename: Renamer,
    problems: Problems,
    limits: Limits,
    is_feature: Callable[[str], bool],
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each row's place, and its cells under the names that the header gives them."""
    csv.field_size_limit(limits.body_bytes)
    header_line, header, delimiter, lines = _header(lines, file, rename)
    index_of = rename.names(tuple(header), f"{file} line {header_line}")
    width, rows = len(header), split_rows(lines, file, delimiter, len(header), problems)
    first_rows = list(itertools.islice(rows, _ROWS_LOOKED_AHEAD))
    parsers = cell_parsers(index_of, delimiter, [texts for _, texts in first_rows], is_feature)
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
