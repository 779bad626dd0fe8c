"""Timestamps as people write them."""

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
_SOME_DAYS = datetime(2000, 1, 1), datetime(2004, 2, 2)


class Dates:
    """01/02/2026 is read in the order that the user names, or that other dates prove."""

    def __init__(self, order: str | None) -> None:
        if order and order.lower() not in _ORDERS:
            raise InputError(f"--dates cannot be {quote(order)}; {suggest(order, _ORDERS)}")
        self._named = order and order.lower()
        self._proved: set[str] = set()

    def observe(self, value: Any) -> None:
        if isinstance(value, str) and (match := _DAY_AND_MONTH.match(value)):
            if int(match[1]) > 12 or match[2] == ".":
                self._proved.add("dmy")
            elif int(match[3]) > 12:
                self._proved.add("mdy")

    def read(self, value: Any, place: str) -> datetime | None:
        if value is None or value == "":
            return None
        self.observe(value)
        try:
            moment = self._parsed(value)
        except (ValueError, OverflowError, parser.UnknownTimezoneWarning) as error:
            cause = error if type(error) is ValueError else "is not a date; write it as ISO 8601"
            raise InputError(f"{place}: timestamp: {quote(value)} {cause}") from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def _parsed(self, value: Any) -> datetime:
        if re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", str(value)):
            return parser.isoparse(str(value))  # As seconds, it would be a day in 1970.
        with suppress(ValidationError):
            return _ISO_OR_EPOCH.validate_python(value)
        orders = {self._named} if self._named else self._proved or set(_ORDERS)
        if not _DAY_AND_MONTH.match(text := str(value)):
            orders = {"mdy"}
        with warnings.catch_warnings():
            warnings.simplefilter("error", parser.UnknownTimezoneWarning)
            # Two defaults, so that a part which the text leaves out shows as a difference.
            readings = [
                {parser.parse(text, dayfirst=order == "dmy", default=day) for day in _SOME_DAYS}
                for order in orders
            ]
        if len(readings[0]) > 1:
            raise ValueError("lacks its year, month or day")
        if readings[0] != readings[-1]:
            raise ValueError("could have the day or the month first; add --dates dmy, or mdy")
        return readings[0].pop()
