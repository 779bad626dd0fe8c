"""Lines are split into cells by Python's `csv`, once it is clear whether their quotes are quoting.

Spreadsheets and pandas quote a TSV file's cells as in CSV. Most other programs quote nothing, so
that a quote is only a character, and nothing in the file's name says which kind it is.
"""

import csv
import itertools
from collections.abc import Iterator

from pickrank.data.problems import Problems
from pickrank.errors import InputError

# Each line comes with its number in the file.
Lines = Iterator[tuple[int, str]]

_LINES_LOOKED_AHEAD = 1_000


def split_rows(
    lines: Lines, file: str, delimiter: str, width: int, problems: Problems
) -> Iterator[tuple[str, list[str]]]:
    """Yields each row's place and its cells. `width` is the number of cells in the header."""
    # Each line comes with the one after it, which says whether a quoted cell goes on there.
    pairs: Iterator[tuple[tuple[int, str], tuple[int, str]]]
    pairs = itertools.pairwise(itertools.chain(lines, [(0, "")]))
    is_tsv, top = delimiter == "\t", list(itertools.islice(pairs, _LINES_LOOKED_AHEAD))
    quotes_nothing = is_tsv and any(_is_unquoted(one, next_, width) for (_, one), (_, next_) in top)
    pairs = itertools.chain(top, pairs)
    for (number, line), (_, following) in pairs:
        place = f"{file} line {number}"
        quotes_nothing = quotes_nothing or (is_tsv and _is_unquoted(line, following, width))
        if quotes_nothing or '"' not in line:
            yield place, line.split(delimiter)
            continue
        taken = [line]
        later = _noting((text for (_, text), _ in pairs), taken)
        try:
            cells = _parsed(itertools.chain([line], later), delimiter)
        except csv.Error as error:
            problem = InputError(f"{place}: is not CSV ({error}); look for a stray quote")
            if len(taken) > 1:  # Skipping it would lose the rows that it has swallowed.
                raise problem from None
            problems.broken(problem, line)
            continue
        # With two columns, two lines that have a comma each are often just a text.
        if (
            len(taken) > 1
            and len(taken) * width > 4
            and all(t.count(delimiter) == width - 1 for t in taken)
        ):
            problems.note("rows_in_quotes", place)
        yield place, cells


def _is_unquoted(line: str, following: str, width: int) -> bool:
    """Whether a line of TSV is a whole row as it stands, and would not be if its quotes quoted."""
    if '"' not in line or not _is_whole_row(line, width):
        return False
    try:
        return len(_parsed(iter([line]), "\t")) < width
    except csv.Error:
        pass
    # Only the last cell of a whole row can go on in the next line, which is then no row itself.
    last = line.rpartition("\t")[2].lstrip()
    is_open = last.startswith('"') and '"' not in last[1:].replace('""', "")
    return not is_open or not following or (width > 1 and _is_whole_row(following, width))


def _is_whole_row(line: str, width: int) -> bool:
    cells = line.split("\t")
    return len(cells) >= width and not "".join(cells[width:]).strip()


def _noting(lines: Iterator[str], taken: list[str]) -> Iterator[str]:
    for line in lines:
        taken.append(line)
        yield line


def _parsed(lines: Iterator[str], delimiter: str) -> list[str]:
    """Returns the first row, and takes only its lines."""
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
