"""Numbers as people write them: with separators, a currency, a percent sign or wide digits.

In "1.259" the mark may separate decimals or thousands, and a wrong guess is off by a factor of
1,000. So the whole column decides, then the rest of its file, and else the user.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import polars as pl

from pickrank.errors import quote
from pickrank.ingest.problems import LayoutError
from pickrank.schema.features import NO_NUMBER

CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr\.?|zł|Kč)"
MARKS = {"point": ".", "comma": ","}
_OTHER = {".": ",", ",": "."}
# A number with a leading zero, such as 007, is a code.
_CODE = r"^0[0-9]"
_MISSING = f"^(?:{NO_NUMBER.pattern})$"
_AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_ROWS_FOR_PROOF = 10_000


@dataclass(frozen=True)
class Survey:
    """What the cells of one column show."""

    numbers: int
    # The cells that are neither a number nor a word for a missing one, and one of them.
    words: int = 0
    word: str | None = None
    has_codes: bool = False
    # The decimal marks that some cell proves, and a cell that could have either.
    proved: frozenset[str] = frozenset()
    ambiguous: str | None = None
    has_currency: bool = False
    # The largest of the numbers that have no mark.
    largest_whole: float = 0

    @classmethod
    def of(cls, cells: pl.Series) -> Self:
        if cells.dtype != pl.String:
            return cls(cells.count())
        cells = cells.drop_nulls()
        is_odd = cells.cast(pl.Float64, strict=False).is_null()
        plain, odd = cells.filter(~is_odd) if is_odd.any() else cells, cells.filter(is_odd)
        zeros = plain.filter(plain.str.starts_with("0") & ~plain.str.starts_with("0."))
        has_codes = bool(zeros.str.contains(_CODE).any())
        # Where a point is proved and no cell is odd, the other cells can add nothing.
        if not len(odd) and "." in _proved(plain.head(_ROWS_FOR_PROOF)):
            return cls(len(plain), has_codes=has_codes, proved=frozenset("."))
        counts = odd.filter(~odd.str.contains(_MISSING)).alias("cell").value_counts()
        bare = _bare(counts["cell"])
        is_word = _parsed(bare, ".").is_null()
        words, written = counts.filter(is_word), counts["cell"].filter(~is_word)
        distinct = plain.unique()
        bare = pl.concat([bare.filter(~is_word), distinct])
        ambiguous = pl.concat([written, distinct]).filter(bare.str.contains(_AMBIGUOUS))
        whole = bare.filter(bare.str.contains(r"^[-+]?[0-9]+$")).cast(pl.Float64).abs()
        return cls(
            numbers=len(plain) + int(counts.filter(~is_word)["count"].sum()),
            words=int(words["count"].sum()),
            word=words["cell"].sort().first(),  # type: ignore[arg-type]
            has_codes=has_codes,
            proved=_proved(bare),
            ambiguous=ambiguous.sort().first(),  # type: ignore[arg-type]
            has_currency=bool(written.str.contains(CURRENCY).any()),
            largest_whole=whole.max() or 0,  # type: ignore[arg-type]
        )

    def decimal_mark(
        self, name: str, in_file: Collection[str], delimiter: str, flag: str | None
    ) -> str:
        """`in_file` are the marks that the other columns prove."""
        if len(self.proved) == 1 or not self.ambiguous:
            return max(self.proved, default=".")
        mark = "," if "," in _bare(pl.Series([self.ambiguous]))[0] else "."
        # Semicolons part the cells where the comma is taken for decimals.
        usual = "," if delimiter == ";" else "."
        if flag:
            return MARKS[flag]
        if not self.proved:
            if self.largest_whole >= 1_000:  # It would have had a separator too.
                return mark
            if self.has_currency and (self.largest_whole >= 10 or mark == _OTHER[usual] == ","):
                return _OTHER[mark]
            if len(in_file) == 1:
                return max(in_file)
            is_odd = mark == "." and (self.has_currency or self.largest_whole >= 100)
            if mark == usual and not is_odd:
                return mark
        flags = {each: f"--decimal {word}" for word, each in MARKS.items()}
        raise LayoutError(
            f"the column {quote(name)} has {quote(self.ambiguous)}, whose mark could separate "
            f"decimals or thousands; add {flags[mark]} for decimals, or {flags[_OTHER[mark]]}"
        )


def as_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Returns the cells' numbers, given the decimal mark. Any other cell is null."""
    numbers = cells.cast(pl.Float64, strict=False)
    if cells.dtype != pl.String:
        return numbers
    if mark == "." and numbers.null_count() == cells.null_count():
        return numbers
    odd = (cells.is_not_null() & (numbers.is_null() | (mark != "."))).arg_true()
    return numbers.scatter(odd, _parsed(_bare(cells[odd]), mark))


def is_missing(cells: pl.Series) -> pl.Series:
    """Marks the cells that are blank, or a word for a missing number."""
    return cells.cast(pl.String).str.contains(_MISSING).fill_null(True)


def _bare(cells: pl.Series) -> pl.Series:
    """Returns the cells with only a sign, digits and marks, if they are numbers."""
    return (
        cells.str.normalize("NFKC")
        .str.replace(r"^\((.*)\)$", "-${1}")
        .str.replace("−", "-", literal=True)
        .str.replace_all(rf"^\s*([-+]?) ?(?:{CURRENCY} ?)?| ?(?:{CURRENCY}|%)?\s*$", "${1}")
        .str.replace_all(r"[ '’]([0-9]{3})", "${1}")
    )


def _fits(bare: pl.Series, mark: str) -> pl.Series:
    """Marks the numbers that can have that decimal mark. India puts its digits in twos."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{_OTHER[mark]}][0-9]{{2,3}})*[{_OTHER[mark]}][0-9]{{3}}"
    return bare.str.contains(rf"^[-+]?(?:{grouped}|[0-9]*)(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?$")


def _proved(bare: pl.Series) -> frozenset[str]:
    fits = {mark: _fits(bare, mark) for mark in _OTHER}
    return frozenset(mark for mark, other in _OTHER.items() if (fits[mark] & ~fits[other]).any())


def _parsed(bare: pl.Series, mark: str) -> pl.Series:
    """Reads each number with that decimal mark, or else with the other."""
    readings = []
    for own in (mark, _OTHER[mark]):
        plain = bare.str.replace_all(_OTHER[own], "", literal=True).str.replace(",", ".")
        readings.append(pl.when(_fits(bare, own)).then(plain.cast(pl.Float64, strict=False)))
    return pl.select(pl.coalesce(readings)).to_series()
