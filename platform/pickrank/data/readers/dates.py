"""Timestamps are read as ISO 8601, as Unix time, or as people write dates by hand."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from dateutil import parser
from pydantic import TypeAdapter, ValidationError

from pickrank.errors import InputError, quote, suggest

_ORDERS = ("dmy", "mdy")
_ISO_OR_EPOCH = TypeAdapter(datetime)
_DAY_AND_MONTH = re.compile(r"\s*(\d{1,2})([-/.])(\d{1,2})\2\d{2}")
_YYYYMMDD = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
# The parser takes what a text leaves out from a default, so a gap makes these two disagree.
_DEFAULT_DAYS = datetime(2000, 1, 1), datetime(2004, 2, 2)


class Dates:
    """This parser reads the timestamps of one data source, and settles ambiguous dates.

    In 01/02/2026 either the day or the month may come first. The order is the one that the user
    names, or else the one that other dates prove, such as 13/02/2026. It is never guessed.
    """

    def __init__(self, order: str | None) -> None:
        if order and order.lower() not in _ORDERS:
            raise InputError(f"--dates cannot be {quote(order)}; {suggest(order, _ORDERS)}")
        self._named_order = order.lower() if order else None
        self._proved_orders: set[str] = set()

    def observe(self, value: Any) -> None:
        """Notes the order of day and month, if this value can be read in only one."""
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
        except (ValueError, OverflowError, parser.UnknownTimezoneWarning) as error:
            # Only a plain ValueError has a message to show. Its subclasses are dateutil's.
            cause = error if type(error) is ValueError else "is not a date; write it as ISO 8601"
            raise InputError(f"{place}: timestamp: {quote(value)} {cause}") from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def _parsed(self, value: Any) -> datetime:
        text = str(value)
        if _YYYYMMDD.fullmatch(text):
            return parser.isoparse(text)  # As seconds, it would be a day in 1970.
        with suppress(ValidationError):
            return _ISO_OR_EPOCH.validate_python(value)
        readings = [_parse_with_defaults(text, order) for order in self._possible_orders(text)]
        if len(readings[0]) > 1:
            raise ValueError("lacks its year, month or day")
        if readings[0] != readings[-1]:
            raise ValueError("could have the day or the month first; add --dates dmy, or mdy")
        return readings[0].pop()

    def _possible_orders(self, text: str) -> set[str]:
        if not _DAY_AND_MONTH.match(text):
            return {"mdy"}
        if self._named_order:
            return {self._named_order}
        return self._proved_orders or set(_ORDERS)


def _parse_with_defaults(text: str, order: str) -> set[datetime]:
    """Parses a text once for each default day. A complete date gives just one result."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", parser.UnknownTimezoneWarning)
        return {parser.parse(text, dayfirst=order == "dmy", default=day) for day in _DEFAULT_DAYS}
