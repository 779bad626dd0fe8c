"""Timestamps are read as ISO 8601, as Unix time, as a spreadsheet's days, or as written by hand."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from dateutil import parser
from pydantic import TypeAdapter, ValidationError

from pickrank.errors import InputError, quote, suggest

_ORDERS = ("dmy", "mdy")
_SETTINGS = (*_ORDERS, "unix")
_ISO_OR_EPOCH = TypeAdapter(datetime)
_DAY_AND_MONTH = re.compile(r"\s*(\d{1,2})([-/.])(\d{1,2})\2\d{2}")
_YYYYMMDD = re.compile(r"(19|20)\d\d[01]\d[0-3]\d(\.0)?")
_YYYYMMDDHHMMSS = re.compile(r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d")
_SMALL_NUMBER = re.compile(r"\d{1,6}([.,]\d+)?")
# Java writes the name of the zone after the time, as in 2026-03-04T09:30+01:00[Europe/Paris].
_WITH_ZONE_NAME = re.compile(r"(.+)\[([\w/+:-]+)\]")
# A spreadsheet counts days from this one. The range is from 1982 to 2064.
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SPREADSHEET_DAYS = 30_000, 60_000
# The parser takes what a text leaves out from a default, so a gap makes these two disagree.
_DEFAULT_DAYS = datetime(2000, 1, 1), datetime(2004, 2, 2)


class Dates:
    """This parser reads the timestamps of one data source, and settles ambiguous dates.

    In 01/02/2026 either the day or the month may come first. The order is the one that the user
    names, or else the one that other dates prove, such as 13/02/2026. It is never guessed.

    A number such as 46085.4 is a spreadsheet's date, unless other small numbers show that the
    column counts seconds or steps.
    """

    def __init__(self, order: str | None) -> None:
        setting = (order or "").lower()
        if setting and setting not in _SETTINGS:
            raise InputError(f"--dates cannot be {quote(order)}; {suggest(setting, _SETTINGS)}")
        self._named_order = setting if setting in _ORDERS else None
        self._counts_seconds = setting == "unix"
        self._has_read_days = False
        self._proved_orders: set[str] = set()

    def observe(self, value: Any) -> None:
        """Notes what a value proves: the order of day and month, or that numbers are seconds."""
        if (number := _small_number(value)) is not None:
            self._counts_seconds |= not _SPREADSHEET_DAYS[0] <= number < _SPREADSHEET_DAYS[1]
            return
        match = _DAY_AND_MONTH.match(value) if isinstance(value, str) else None
        if match is None:
            return
        first, separator, second = match.groups()
        # By convention, a date with dots has its day first.
        if int(first) > 12 or separator == ".":
            self._proved_orders.add("dmy")
        elif int(second) > 12:
            self._proved_orders.add("mdy")

    def read(self, value: Any, place: str) -> datetime | None:
        """Parses a timestamp, which is in UTC unless it names a zone. A blank one gives None."""
        if value is None or value == "":
            return None
        self.observe(value)
        try:
            moment = self._parsed(value)
        except (
            ValueError,
            OverflowError,
            KeyError,
            OSError,
            parser.UnknownTimezoneWarning,
        ) as error:
            # Only a plain ValueError has a message to show. Its subclasses are dateutil's.
            cause = error if type(error) is ValueError else "is not a date; write it as ISO 8601"
            raise InputError(f"{place}: timestamp: {quote(value)} {cause}") from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def seconds(self, value: Any, place: str) -> float:
        """Parses a timestamp into seconds since 1970. A blank one gives 0."""
        moment = self.read(value, place)
        return moment.timestamp() if moment else 0

    def _parsed(self, value: Any) -> datetime:
        text = str(value)
        if (number := _small_number(value)) is not None:
            return self._from_small_number(number)
        # As Unix time, these would lie in 1970 and in 2612.
        if _YYYYMMDD.fullmatch(text) or _YYYYMMDDHHMMSS.fullmatch(text):
            return parser.parse(text.removesuffix(".0"))
        if match := _WITH_ZONE_NAME.fullmatch(text):
            moment = _ISO_OR_EPOCH.validate_python(match[1])
            return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(match[2]))
        with suppress(ValidationError):
            return _ISO_OR_EPOCH.validate_python(value)
        readings = [_parse_with_defaults(text, order) for order in self._possible_orders(text)]
        if len(readings[0]) > 1:
            raise ValueError("lacks its year, month or day")
        if readings[0] != readings[-1]:
            raise ValueError("could have the day or the month first; add --dates dmy, or mdy")
        return readings[0].pop()

    def _from_small_number(self, number: float) -> datetime:
        if not self._counts_seconds:
            self._has_read_days = True
            return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 24 * 3600))
        if self._has_read_days:
            raise ValueError(
                "follows numbers that look like a spreadsheet's days; add --dates unix"
            )
        return datetime.fromtimestamp(number, UTC)

    def _possible_orders(self, text: str) -> set[str]:
        if not _DAY_AND_MONTH.match(text):
            return {"mdy"}
        if self._named_order:
            return {self._named_order}
        return self._proved_orders or set(_ORDERS)


def _small_number(value: Any) -> float | None:
    """Returns the value if it is a number too small for the Unix time of any log."""
    text = str(value)
    return float(text.replace(",", ".")) if _SMALL_NUMBER.fullmatch(text) else None


def _parse_with_defaults(text: str, order: str) -> set[datetime]:
    """Parses a text once for each default day. A complete date gives just one result."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", parser.UnknownTimezoneWarning)
        return {parser.parse(text, dayfirst=order == "dmy", default=day) for day in _DEFAULT_DAYS}
