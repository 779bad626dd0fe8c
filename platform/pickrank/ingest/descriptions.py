"""An item's content and features, from fields such as a catalogue's columns or a Metarank item's.

Only fields that describe the item make its text. A price or a date would blur its vector, and
would change that vector from day to day. Its other fields are its features, and so is a field such
as `genre`, which is also a part of its text.
"""

import re
from contextlib import suppress
from functools import cache
from typing import Any

import polars as pl

from pickrank.ingest.column_names import Renamer
from pickrank.ingest.draft import FEATURE
from pickrank.ingest.item_columns import PARTS, Columns, item_columns, overlaid
from pickrank.ingest.job import Job
from pickrank.ingest.sheet import Sheet, list_in
from pickrank.ingest.values.numbers import CURRENCY
from pickrank.schema.features import NAME_OF_TAGS, NO_VALUE, checked_value, tags_in
from pickrank.schema.fields import as_text, is_sequence, values_in
from pickrank.schema.images import URL, is_url

Roles = dict[str, str]

_TITLES = ("name", "title")
_NAME_OF_DESCRIPTION = re.compile(r"((product|item)_?)?(name|title)|.*description|summary|overview")
# Names are in lower case by now, so `stockStatus` is `stockstatus`.
_NAME_OF_NO_DESCRIPTION = re.compile(
    r"(.*_)?(ids?|uuid|ean|gtin|isbn|asin|uri|link|cost|source|at|notes?|comments?|remarks?)"
    r"|.*(sku|url|price|currency|stock|availability|status|date|timestamp)"
    r"|(seller|vendor|shop|store|brand|category|product|item|user|parent)id"
    r"|variant_.*|.*_(policy|unit|tracker)|option\d_name|handle|slug"
)

_NAME_OF_NO_FEATURE = re.compile(r"|features|unnamed:_\d+|(.*_)?(uuid|ean|gtin|isbn|asin|sku|url)")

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
_NO_FEATURE = rf"^(?:{NO_VALUE.pattern}|(?i:{_DATE}(?:,?[ T]{_TIME})?|(?:{URL.pattern}).*))?$"
_LONGEST_NOT_TEXT = 64
_LONGEST_CATEGORY = 100


def described(fields: Sheet, job: Job, rename: Renamer) -> tuple[Columns, Roles]:
    """Takes each item's `text`, `image` and `embedding`, or else makes a text of its other fields.

    Returns those with its features, and what each field went into. The column `is_explicit` says
    whether some field's name shows that it describes the item, as `title` does and `colour` not.
    """
    roles, given = {}, {}
    for part in PARTS:
        if (name := rename.field(part, fields.columns) or part) in fields:
            # An image that is a URL is passed over, since pickrank opens none.
            cells = [None if _is_unfit(cell, part) else cell for cell in fields.cells(name)]
            if any(cell is not None for cell in cells):
                roles[name], given[part] = part, cells
    roles |= {"features": "features"} if "features" in fields else {}
    columns = item_columns(fields.renamed({"features": "features"}).with_columns(given), job)
    features, of_features = features_among(fields.without(roles), job)
    is_given = pl.repeat(False, len(fields), eager=True)
    for part in given:
        is_given |= columns[part].is_not_null()
    columns = overlaid(features, columns) | {"is_explicit": is_given}
    if is_given.all():
        return columns, of_features | roles

    texts, others = [], fields.without(roles)
    # An order of our own, so that the order of the columns cannot matter.
    for name in sorted(others.columns, key=lambda name: (name not in _TITLES, name)):
        words = _texts(others, name, is_alone=len(others.columns) == 1).set(is_given, None)
        if words.count():
            texts.append(words)
            roles[name] = "text and feature" if name in of_features else "text"
            if _NAME_OF_DESCRIPTION.fullmatch(name):
                columns["is_explicit"] = columns["is_explicit"] | words.is_not_null()
    if texts:
        joined = pl.select(pl.concat_str(texts, separator=" ", ignore_nulls=True)).to_series()
        columns = overlaid({"text": joined.replace("", None)}, columns)
    return columns, of_features | roles


def features_among(fields: Sheet, job: Job) -> tuple[Columns, Roles]:
    """Returns the fields that are numbers, booleans, categories or tags, and no date or URL."""

    def as_cell(cell: Any) -> Any:
        if is_sequence(cell) and not all(isinstance(tag, str) for tag in cell):
            return None
        with suppress(ValueError):
            return checked_value("", cell, job.limits)
        return None

    columns = {}
    for name in filter(_may_be_feature, fields.columns):
        cells = fields.untyped(name, as_cell)
        if cells.dtype == pl.String:
            is_long = cells.str.len_chars() > _LONGEST_CATEGORY
            is_several = cells.str.contains(r'^\[["\']|\|') | bool(NAME_OF_TAGS.fullmatch(name))
            is_unfit = (is_long & ~is_several) | cells.str.contains(_NO_FEATURE)
            cells = cells.set(is_unfit.fill_null(False), None)
        if cells.count():
            columns[FEATURE + name] = cells
    return columns, {name.removeprefix(FEATURE): "feature" for name in columns}


def _may_be_feature(name: str) -> bool:
    return not (
        name in PARTS or _NAME_OF_DESCRIPTION.fullmatch(name) or _NAME_OF_NO_FEATURE.fullmatch(name)
    )


def _is_unfit(cell: Any, part: str) -> bool:
    return _is_marked_missing(cell) or (part == "image" and isinstance(cell, str) and is_url(cell))


def _texts(fields: Sheet, name: str, is_alone: bool) -> pl.Series:
    """Returns the words of one field that describe each item."""
    may_hold_tags = fields.delimiter and _may_be_feature(name) and not name.endswith(_TITLES)

    def text(cell: Any) -> str | None:
        if may_hold_tags and isinstance(cell, str):
            cell = tags_in("", cell) if "|" in cell else list_in(cell)
        return " ".join(_words_in(name, cell, is_alone)) or None

    of_text = cache(text)
    texts = [of_text(cell) if type(cell) is str else text(cell) for cell in fields.cells(name)]
    return pl.Series(texts, dtype=pl.String)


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
