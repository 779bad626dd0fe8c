"""Features: the named values of a query or an item, such as a price, a brand or some tags."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainValidator, ValidationInfo
from pydantic_core import from_json

from pickrank.errors import InputError, quote
from pickrank.schema.fields import as_text, is_sequence
from pickrank.schema.parsing import Context
from pickrank.settings import Limits

Value = float | bool | str | tuple[str, ...]
FeatureKind = Literal["number", "boolean", "category", "tags"]

# What spreadsheets, pandas and databases write in a cell that has no value.
NO_VALUE = re.compile(r"NaN|nan|NaT|null|NULL|N/A|n/a|<NA>|\\N|#N/A|#[A-Z/0]+[!?]")
# Among numbers these mean the same. Elsewhere `NA` is a country, and `none` a colour.
NO_NUMBER = re.compile(
    rf"{NO_VALUE.pattern}|(?i:n\.?[ /]?a\.?|nan|null|none|nil|missing|unknown|[-–—?.]+"
    r"|[-+−]?(?:inf|infinity|∞))"
)
BOOLEANS = {"true": True, "false": False}
NAME_OF_TAGS = re.compile(r"(.*_)?(tags|genres|keywords|categories|labels)")
_KINDS: dict[type, FeatureKind] = {
    int: "number",
    float: "number",
    bool: "boolean",
    str: "category",
    tuple: "tags",
}


def kind_of(value: Value) -> FeatureKind:
    return _KINDS[type(value)]


def tags_of(value: Value | None) -> tuple[str, ...]:
    """Returns a value as tags. A category is one, and so is a boolean or a number."""
    if value is None:
        return ()
    return value if isinstance(value, tuple) else (str(value),)


def tags_in(name: str, text: str) -> list[str]:
    """Splits a feature's text at `|`, and also at commas if its name says that it holds tags."""
    parts = re.split("[|,]" if NAME_OF_TAGS.fullmatch(name) else "[|]", text)
    return list(filter(None, map(str.strip, parts)))


def as_kind(name: str, value: Value, kind: FeatureKind) -> Value | None:
    """Returns the value as a column of that kind would hold it, or as it is if none could."""
    if isinstance(value, tuple):
        return value
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if kind == "category":
        return text
    if kind == "tags":
        return tuple(sorted(set(tags_in(name, text))))
    if kind == "boolean" or not isinstance(value, str):
        return BOOLEANS.get(text.lower(), value)
    if NO_NUMBER.fullmatch(text):
        return None
    with suppress(ValueError):
        return checked_value(name, float(text), Limits())
    return value


def as_mapping(features: Any) -> dict[Any, Any]:
    """Returns features as a dict, also from JSON in a CSV file's cell, or from Parquet's map."""
    with suppress(ValueError, TypeError):
        if isinstance(features, str):
            features = from_json(features)
        elif isinstance(features, list) and all(isinstance(pair, tuple) for pair in features):
            features = dict(features)
    if not isinstance(features, Mapping):
        raise InputError('must be an object, such as {"price": 9.5, "brand": "Acme"}')
    return dict(features)


def checked_value(name: str, value: Any, limits: Limits) -> Value | None:
    """Returns a value in its one spelling, or raises a ValueError if no feature can have it."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return value or None
    if isinstance(value, int | float | Decimal):
        value = float(value) if isinstance(value, Decimal) else value
        if isinstance(value, float) and math.isnan(value):
            return None
        if not -1e300 < value < 1e300:
            raise ValueError(f"{quote(name)} is infinite or too large; leave it out")
        # 7 and 7.0 are one value.
        return int(value) if value == int(value) and -(2**63) < value < 2**63 else float(value)
    if isinstance(value, date):
        raise ValueError(f"{quote(name)} is a date; give a number, such as an age in days")
    if is_sequence(value):
        if len(value) > limits.tags:
            limits.check("tags", len(value), f"tags in {quote(name)}")
        tags = [as_text(tag) for tag in value if tag is not None]
        if all(isinstance(tag, str) for tag in tags):
            return tuple(sorted(set(tags)))
    raise ValueError(f"{quote(name)} must be a number, a string, a boolean or a list of strings")


def _validated(features: Any, info: ValidationInfo) -> dict[str, Value]:
    limits, given = (info.context or Context()).limits, as_mapping(features)
    limits.check("features", len(given), "features")
    checked = ((str(name), checked_value(name, value, limits)) for name, value in given.items())
    return {name: value for name, value in checked if value is not None}


_AsSent = dict[str, float | bool | str | list[str] | None]
FeatureValues = Annotated[
    dict[str, Value], PlainValidator(_validated, json_schema_input_type=_AsSent)
]
