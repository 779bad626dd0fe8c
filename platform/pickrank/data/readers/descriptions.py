"""An item's content, from fields such as a catalogue's columns or a Metarank item's.

Only fields that describe the item make its text. A price or a date would blur its vector, and
would change that vector from day to day.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pickrank.data.readers.column_names import Renamer
from pickrank.schema.fields import as_text, values_in
from pickrank.schema.images import is_url

_PARTS = ("text", "image", "embedding")
_TITLES = ("name", "title")
_NAME_OF_DESCRIPTION = re.compile(r"((product|item)_?)?(name|title)|.*description|summary|overview")
# Names are in lower case by now, so `stockStatus` is `stockstatus`.
_NAME_OF_NO_DESCRIPTION = re.compile(
    r"(.*_)?(ids?|uuid|ean|gtin|isbn|asin|uri|link|cost|source|at|notes?|comments?|remarks?)"
    r"|.*(sku|url|price|currency|stock|availability|status|date|timestamp)"
    r"|(seller|vendor|shop|store|brand|category|product|item|user|parent)id"
)

# What spreadsheets, pandas and databases write in a cell that has no value.
NO_VALUE = re.compile(r"NaN|nan|NaT|null|NULL|N/A|n/a|<NA>|\\N|#N/A|#[A-Z/0]+[!?]")
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d[\d:.,]* ?(?:[ap]m)? ?(?:z|utc|gmt|[-+][\d:]+)?(?:\[[\w/+-]+\])?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    rf"(?:[a-z]{{3,9}}, )?(?:\d+[-/.]\d+[-/.]\d+|{_DAY}[-. ]+{_MONTH}[-, ]+\d+"
    rf"|{_MONTH} {_DAY},? \d+|{_MONTH}[- ]\d{{4}})"
)
# In a CSV file every cell is a string, but amounts, flags, dates and times are not text.
_NOT_TEXT = re.compile(
    rf"[-(]?{_CURRENCY}?[-+−\d.,'\s]*(?:\de[-+]?\d+)? ?(?:{_CURRENCY}|%)?\)?"
    rf"|true|false|yes|no|(?-i:Y|N)|none|\d+/\d+|\S+@\S+\.\w+|-?inf|(?:in|out of) stock|sold out"
    rf"|{_DATE}(?:,?[ T]{_TIME})?|{_TIME}",
    re.IGNORECASE,
)
_LONGEST_NOT_TEXT = 64


class Description(NamedTuple):
    """An item's `text`, `image` or `embedding`, and where those came from."""

    item: dict[str, Any]
    # Each field that was used → the part that it went into.
    roles: dict[str, str]
    # Whether some field's name says that it describes the item, as `title` does and `colour` not.
    is_explicit: bool


def describe(fields: Mapping[str, Any], rename: Renamer) -> Description:
    """Takes the item's `text`, `image` and `embedding`, or else makes a text of its other fields.

    An image that is a URL is passed over, since pickrank opens none.
    """
    item, roles = {}, {}
    for part in _PARTS:
        name = rename.field(part, fields) or part
        value = fields.get(name)
        is_url_image = part == "image" and is_url(str(value))
        if value is not None and not is_url_image and not _is_marked_missing(value):
            item[part], roles[name] = value, part
    if item:
        return Description(item, roles, is_explicit=True)

    texts = []
    # An order of our own, so that the order of the columns cannot matter.
    for name in sorted(fields, key=lambda name: (name not in _TITLES, name)):
        if words := _words_in(name, fields[name], is_alone=len(fields) == 1):
            texts += words
            roles[name] = "text"
    is_explicit = any(_NAME_OF_DESCRIPTION.fullmatch(name) for name in roles)
    return Description({"text": " ".join(texts)} if texts else {}, roles, is_explicit)


def _words_in(name: str, value: Any, is_alone: bool) -> list[str]:
    """Returns the values of a field that describe its item."""
    if _NAME_OF_NO_DESCRIPTION.fullmatch(name):
        return []
    values = values_in(value)
    if name.endswith(_TITLES):  # A film may be called "1917".
        return [text for text in map(as_text, values) if _is_filled(text)]
    texts = list(filter(_is_filled, values))
    # An item whose only field is `answer: Yes` has nothing else to go by.
    return texts if is_alone else [text for text in texts if not _is_not_text(text.strip())]


def _is_filled(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and not _is_marked_missing(value)


def _is_marked_missing(value: Any) -> bool:
    return isinstance(value, str) and bool(NO_VALUE.fullmatch(value))


def _is_not_text(value: str) -> bool:
    if is_url(value) and " " not in value:
        return True
    if len(value) > _LONGEST_NOT_TEXT:
        return not any(character.isalpha() for character in value)
    return bool(_NOT_TEXT.fullmatch(value))
