"""An item's content and features, from fields such as a catalogue's columns or a Metarank item's.

Only fields that describe the item make its text. A price or a date would blur its vector, and
would change that vector from day to day. Its other fields are its features, and so is a field such
as `genre`, which is also a part of its text.
"""

import re
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pickrank.data.readers.column_names import Renamer
from pickrank.schema.fields import as_text, is_sequence, values_in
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

_NAME_OF_NO_FEATURE = re.compile(r"|features|unnamed:_\d+|(.*_)?(uuid|ean|gtin|isbn|asin|sku|url)")

# What spreadsheets, pandas and databases write in a cell that has no value.
NO_VALUE = re.compile(r"NaN|nan|NaT|null|NULL|N/A|n/a|<NA>|\\N|#N/A|#[A-Z/0]+[!?]")
CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d[\d:.,]* ?(?:[ap]m)? ?(?:z|utc|gmt|[-+][\d:]+)?(?:\[[\w/+-]+\])?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    rf"(?:[a-z]{{3,9}}, )?(?:\d+[-/.]\d+[-/.]\d+|{_DAY}[-. ]+{_MONTH}[-, ]+\d+"
    rf"|{_MONTH} {_DAY},? \d+|{_MONTH}[- ]\d{{4}})"
)
# In a CSV file every cell is a string, but amounts, flags, dates and times are not text.
_NOT_TEXT = re.compile(
    rf"[-(]?{CURRENCY}?[-+−\d.,'\s]*(?:\de[-+]?\d+)? ?(?:{CURRENCY}|%)?\)?"
    rf"|true|false|yes|no|(?-i:Y|N)|none|\d+/\d+|\S+@\S+\.\w+|-?inf|(?:in|out of) stock|sold out"
    rf"|{_DATE}(?:,?[ T]{_TIME})?|{_TIME}",
    re.IGNORECASE,
)
_MOMENT = re.compile(rf"{_DATE}(?:,?[ T]{_TIME})?", re.IGNORECASE)
_LONGEST_NOT_TEXT = 64
_LONGEST_CATEGORY = 100


class Description(NamedTuple):
    """An item's content and features, and where those came from."""

    # Its `text`, `image` or `embedding`, as far as it has them.
    item: dict[str, Any]
    features: dict[str, Any]
    # Each field that was used → the part that it went into.
    roles: dict[str, str]
    # Whether some field's name says that it describes the item, as `title` does and `colour` not.
    is_explicit: bool

    @property
    def whole(self) -> dict[str, Any]:
        """The item in the record format."""
        return self.item | ({"features": self.features} if self.features else {})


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
    features = features_among({name: v for name, v in fields.items() if name not in roles})
    if item:
        return Description(item, features, dict.fromkeys(features, "feature") | roles, True)

    texts = []
    # An order of our own, so that the order of the columns cannot matter.
    for name in sorted(fields, key=lambda name: (name not in _TITLES, name)):
        if words := _words_in(name, fields[name], is_alone=len(fields) == 1):
            texts += words
            roles[name] = "text"
    is_explicit = any(_NAME_OF_DESCRIPTION.fullmatch(name) for name in roles)
    for name in features:
        roles[name] = "text and feature" if name in roles else "feature"
    return Description({"text": " ".join(texts)} if texts else {}, features, roles, is_explicit)


def may_be_feature(name: str) -> bool:
    """Whether an item's field of that name is a feature, if its value can be one."""
    return (
        name not in _PARTS
        and not _NAME_OF_DESCRIPTION.fullmatch(name)
        and not _NAME_OF_NO_FEATURE.fullmatch(name)
    )


def features_among(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields that are numbers, booleans, categories or tags, and no date or URL."""
    features = {}
    for name, value in fields.items():
        if isinstance(value, str):
            is_short = len(value) <= _LONGEST_CATEGORY
            fits = (
                is_short
                and _is_filled(value)
                and not is_url(value)
                and not _MOMENT.fullmatch(value)
            )
        elif is_sequence(value):
            fits = all(isinstance(tag, str) for tag in value)
        else:
            fits = isinstance(value, Real | Decimal | np.bool_)
        if fits and may_be_feature(name):
            features[name] = value
    return features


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
