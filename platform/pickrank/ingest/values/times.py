"""Timestamps: ISO 8601, Unix time, a spreadsheet's days, or dates as people write them."""

import re
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self
from zoneinfo import ZoneInfo

import polars as pl
from dateutil import parser

from pickrank.errors import quote
from pickrank.ingest.problems import LayoutError

NO_TIME = "timestamp: {} is not a date, or lacks its year, month or day; write it as ISO 8601"
_DAY_AND_MONTH = r"^\s*([0-9]{1,2})([-/.])([0-9]{1,2})[-/.][0-9]{2}"
_NUMBER = r"^\s*-?[0-9]+([.,][0-9]+)?([eE]\+?[0-9]+)?\s*$"
# The usual spellings, which Polars reads. Any other goes to dateutil, one distinct cell at a time.
_ISO = "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f"
_CLOCKS = " %H:%M:%S%.f", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p"
# Java writes the name of the zone after the time, as in 2026-03-04T09:30+01:00[Europe/Paris].
_WITH_ZONE_NAME = re.compile(r"(.+)\[([\w/+:-]+)\]")
# People mean GMT+8 to be east, and dateutil follows POSIX, in which it is west.
_BEFORE_OFFSET = re.compile(r"\b(?:GMT|UTC) ?(?=[-+−]\d)| \(.*\)$")
# A spreadsheet counts days from 1899. The range is from 1982 to 2064.
_SPREADSHEET_1970, _SPREADSHEET_DAYS = 25_569, (30_000, 60_000)
# As Unix time, a smaller number lies before 1973, and so counts from some other start.
_LEAST_UNIX = 1e8
# The parser takes what a text leaves out from a default, so a gap makes these two disagree.
_DEFAULT_DAYS = datetime(2000, 1, 1), datetime(2004, 2, 2)


@dataclass(frozen=True)
class Times:
    """How one column's timestamps are read. A time without a zone is in UTC.

    In 01/02/2026 either the day or the month may come first. The order is the one that the user
    names, or else the one that other dates prove, such as 13/02/2026. It is never guessed.
    """

    order: str | None = None
    # Whether small numbers count seconds. If not, they are a spreadsheet's days, or broken.
    counts_seconds: bool = False

    @classmethod
    def of(cls, cells: pl.Series, setting: str | None) -> Self:
        if cells.dtype.is_temporal():
            return cls()
        cells, setting = cells.drop_nulls(), setting and setting.lower()
        numbers = _numbers(cells)
        small = numbers.filter(_is_small(numbers))
        is_mostly_small = len(small) > len(cells) / 2
        counts_seconds = is_mostly_small and not small.is_between(*_SPREADSHEET_DAYS).all()
        if setting or cells.dtype != pl.String:
            return cls(setting, counts_seconds or setting == "unix")
        written = cells.filter(cells.str.contains(_DAY_AND_MONTH)).unique().sort()
        first, second = (written.str.extract(_DAY_AND_MONTH, n).cast(pl.Int8) for n in (1, 3))
        # By convention, a date with dots has its day first.
        is_dmy = (first > 12) | (written.str.extract(_DAY_AND_MONTH, 2) == ".")
        is_mdy = ~is_dmy & (second > 12)
        unclear = written.filter(~is_dmy & ~is_mdy & (first != second))
        if is_dmy.any() == is_mdy.any() and len(unclear):
            raise LayoutError(
                f"timestamp: {quote(unclear[0])} could have the day or the month first; add "
                "--dates dmy, or mdy"
            )
        return cls("dmy" if is_dmy.any() else "mdy" if is_mdy.any() else None, counts_seconds)

    def __str__(self) -> str:
        order = {"dmy": ", day first", "mdy": ", month first"}.get(self.order or "", "")
        return "seconds" if self.counts_seconds else f"times{order}"

    def seconds(self, cells: pl.Series) -> pl.Series:
        """Returns each cell in seconds since 1970, or null if it is blank or no time."""
        if cells.dtype.is_temporal():
            return _in_seconds(cells)
        seconds = self._of_numbers(numbers := _numbers(cells))
        left = (cells.is_not_null() & numbers.is_null()).arg_true()
        if not len(left):
            return seconds
        texts = cells[left]
        dates = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y"]
        dates += ["%d/%m/%Y", "%d-%m-%Y"] if self.order == "dmy" else ["%m/%d/%Y", "%m-%d-%Y"]
        for spelling in (*_ISO, *(date + clock for date in dates for clock in _CLOCKS)):
            if _strptime(texts.head(20), spelling).count():
                found = _strptime(texts, spelling)
                seconds = seconds.scatter(left, found)
                left, texts = left.filter(found.is_null()), texts.filter(found.is_null())
            if not len(left):
                return seconds
        others = {text: self._of_text(text) for text in texts.unique()}
        return seconds.scatter(left, texts.replace_strict(others, return_dtype=pl.Float64))

    def _of_numbers(self, numbers: pl.Series) -> pl.Series:
        if not numbers.count():
            return numbers
        number, whole = pl.lit(numbers), numbers.cast(pl.Int64, strict=False)
        days = ((number - _SPREADSHEET_1970) * 86_400).round()
        small = (
            number
            if self.counts_seconds
            else pl.when(number.is_between(*_SPREADSHEET_DAYS)).then(days)
        )
        # Unix time counts seconds, or their thousandths, millionths or billionths.
        unit = 1_000.0 ** ((number.abs() / 2e7).log(1_000).floor().clip(0, 3))
        written = [
            pl.when(is_so).then(_strptime(whole.cast(pl.String), spelling))
            for size, spelling in ((10**6, "%Y%m%d"), (10**12, "%Y%m%d%H%M%S"))
            if not self.counts_seconds and (is_so := whole.is_between(19 * size, 21 * size)).any()
        ]
        others = pl.when(number.abs() < _LEAST_UNIX).then(small).otherwise(number / unit)
        seconds = pl.coalesce(*written, others)
        return pl.select(pl.when(seconds.abs() < 2e10).then(seconds)).to_series()

    def _of_text(self, text: str) -> float | None:
        zone = _WITH_ZONE_NAME.fullmatch(text)
        written = _BEFORE_OFFSET.sub("", zone[1] if zone else text[:200]).replace("−", "-")
        is_day_first = bool(re.match(_DAY_AND_MONTH, text)) and (
            self.order == "dmy" or "." in text[:3]
        )
        try:
            with warnings.catch_warnings(action="error", category=parser.UnknownTimezoneWarning):
                one, other = (
                    parser.parse(written, dayfirst=is_day_first, default=day)
                    for day in _DEFAULT_DAYS
                )
            moment = one if one.tzinfo else one.replace(tzinfo=ZoneInfo(zone[2]) if zone else UTC)
            return moment.timestamp() if one == other else None
        except (ValueError, OverflowError, KeyError, OSError, parser.UnknownTimezoneWarning):
            return None


def _numbers(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells.cast(pl.Float64)
    numbers = pl.when(cells.str.contains(_NUMBER)).then(cells)
    plain = pl.select(numbers.str.strip_chars().str.replace(",", ".")).to_series()
    return plain.cast(pl.Float64, strict=False)


def _is_small(numbers: pl.Series) -> pl.Series:
    """Marks the numbers that are neither Unix time nor a date such as 20260304."""
    return (numbers.abs() < _LEAST_UNIX) & ~numbers.is_between(19_000_101, 20_991_231)


def _strptime(texts: pl.Series, spelling: str) -> pl.Series:
    times = texts.str.to_datetime(spelling, time_unit="us", strict=False)
    # A year of two digits would be taken for one in the first century.
    return pl.select(pl.when(times.dt.year() >= 1_000).then(_in_seconds(times))).to_series()


def _in_seconds(times: pl.Series) -> pl.Series:
    # NumPy divides, where Polars would multiply by a reciprocal, and so round in another way.
    return pl.Series(times.dt.epoch("us").to_numpy() / 1e6).fill_nan(None)
