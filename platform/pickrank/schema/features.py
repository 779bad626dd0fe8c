"""Features: the named values of a query or an item, such as a price, a brand or some tags."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainValidator, ValidationInfo
from pydantic_core import from_json, to_json

from pickrank.errors import InputError, quote
from pickrank.schema.fields import as_text, is_sequence
from pickrank.schema.parsing import Context
from pickrank.settings import Limits

Value = float | bool | str | list[str]
FeatureKind = Literal["number", "boolean", "category", "tags"]


def kind_of(value: Value) -> FeatureKind:
    return _KINDS[type(value)]


_KINDS: dict[type, FeatureKind] = {
    int: "number",
    float: "number",
    bool: "boolean",
    str: "category",
    list: "tags",
}


def decoded(features: str | None) -> Mapping[str, Value]:
    """Returns the values in a stored `features`, which is JSON with sorted names and no nulls."""
    if not features:
        return {}
    # Long ones are rare, and the cache must stay small.
    return _decoded_and_kept(features) if len(features) < 2_000 else dict(from_json(features))


@lru_cache(maxsize=2**14)
def _decoded_and_kept(features: str) -> Mapping[str, Value]:
    return dict(from_json(features))


def as_mapping(features: Any, place: str = "") -> dict[Any, Any]:
    """Returns features as a dict, also from JSON in a CSV file's cell, or from Parquet's map."""
    with suppress(ValueError, TypeError):
        if isinstance(features, str):
            features = from_json(features)
        elif isinstance(features, list) and all(isinstance(pair, tuple) for pair in features):
            features = dict(features)
    if not isinstance(features, Mapping):
        cure = 'must be an object, such as {"price": 9.5, "brand": "Acme"}'
        raise InputError(f"{place}: features: {cure}" if place else cure)
    return dict(features)


def _validated(features: Any, info: ValidationInfo) -> str:
    return encoded(as_mapping(features), (info.context or Context()).limits)


def encoded(features: Mapping[Any, Any], limits: Limits) -> str:
    """Checks features, and writes them so that equal ones are the same string."""
    limits.check("features", len(features), "features")
    checked = ((str(name), _value(name, value, limits)) for name, value in features.items())
    present = {name: value for name, value in checked if value is not None}
    return to_json(dict(sorted(present.items()))).decode()


def _value(name: str, value: Any, limits: Limits) -> Value | None:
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
        limits.check("tags", len(value), f"tags in {quote(name)}")
        tags = [as_text(tag) for tag in value if tag is not None]
        if all(isinstance(tag, str) for tag in tags):
            return sorted(set(tags))
    raise ValueError(f"{quote(name)} must be a number, a string, a boolean or a list of strings")


Features = Annotated[
    str, PlainValidator(_validated, json_schema_input_type=dict[str, Value | None])
]
