"""The cells of a CSV file, which are all texts, as the ids, numbers and lists that they mean."""

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import from_json

from pickrank.data.readers.column_names import CATEGORY_NAMES, IDS, NUMBERS, VECTORS, format_of
from pickrank.data.readers.descriptions import CURRENCY, NO_VALUE
from pickrank.errors import quote

_MAY_HOLD_LIST = re.compile(
    r"candidates|history|prompt|rejected|completion|conversations|(pos|neg)(\w*ives?)?"
)
# In "1,234" or "1.234", the mark may be a decimal mark or a thousands separator.
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS_SEPARATOR = re.compile(r"[.,](?=\d{3}(?!\d))")
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d*)[.,]0+")
_FRACTION = re.compile(r"-?\d+[.,]0*[1-9]\d*")
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+[eE]\+\d\d")
# A number, perhaps with its unit. One with a leading zero, such as 007, is a code.
_AMOUNT = re.compile(
    rf"{CURRENCY}? ?([-+−]?(?!0\d)[.,]?\d[\d., ]*?(?:[eE][-+]?\d+)?)"
    rf" ?(?:{CURRENCY}|%)?"
)
_BOOLEANS = {"true": True, "false": False}


def cell_parsers(
    index_of: dict[str, int],
    delimiter: str,
    first_rows: list[list[str]],
    is_feature: Callable[[str], bool],
) -> dict[int, Callable[[str], Any]]:
    """Maps the index of each column of ids, numbers, lists or features to its reading function."""
    numbers = _NumberNormalizer(delimiter)
    # Where there are no candidates, `label` is a category.
    is_labels = format_of(tuple(index_of)) is None
    parsers: dict[int, Callable[[str], Any]] = {}
    for name, index in index_of.items():
        if is_feature(name) and name not in IDS and not name.endswith("_id"):
            parsers[index] = partial(_feature, _NumberNormalizer(delimiter))
        elif name in IDS or is_feature(name) or (is_labels and name in CATEGORY_NAMES):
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


def _feature(numbers: _NumberNormalizer, cell: str) -> Any:
    """Reads a number, a boolean, tags as `a|b` or as a list, or else a category."""
    if NO_VALUE.fullmatch(cell):
        return None
    if len(cell) < 64 and (amount := _AMOUNT.fullmatch(cell)):
        normalized = numbers.normalize(amount[1])
        with suppress(ValueError):  # Such as a version, 1.2.3.
            return float(normalized)
    if "|" in cell:
        return [tag.strip() for tag in cell.split("|") if tag.strip()]
    return _BOOLEANS.get(cell.lower(), _list_or_text(cell))
