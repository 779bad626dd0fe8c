"""The types of single fields, which accept a value however users commonly write it."""

import base64
import binascii
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo

from pickrank.errors import quote
from pickrank.schema.images import Image
from pickrank.schema.parsing import Context

MAX_DIMENSIONS = 16_384


def as_text(value: Any) -> Any:
    """Turns a whole number into text: both 7 and 7.0, as pandas writes it, become "7"."""
    if type(value) is str:
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal):
        return str(value)
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    return value


def is_sequence(value: Any) -> bool:
    """Whether a cell holds several values. pandas holds a Parquet list as an array."""
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def values_in(cell: Any) -> list[Any]:
    """Lists what a cell holds, which is several values, one, or none."""
    if cell is None:
        return []
    return list(cell) if is_sequence(cell) else [cell]


def as_id(value: Any) -> str:
    """Returns a cell as an id, or raises a ValueError."""
    if isinstance(id_ := as_text(value), str) and id_:
        return id_
    if value is None or value == "":
        raise ValueError("is missing; fill it, or name its column with --column")
    raise ValueError(f"{quote(value)} is not an id; write it as a string")


def _as_image(value: Any, info: ValidationInfo) -> Image:
    return Image.of(value, info.context or Context())


def as_unit_vector(value: Any) -> bytes:
    """Turns numbers or base64 into a unit vector, as the bytes of little-endian float32."""
    if isinstance(value, str):
        try:
            vector = np.frombuffer(base64.b64decode(value, validate=True), "<f4")
        except (binascii.Error, ValueError):
            raise ValueError("is not base64 of little-endian float32 numbers") from None
    else:
        try:
            vector = np.asarray(value)
        except (ValueError, TypeError, RuntimeError):
            raise ValueError("must be a flat list of numbers") from None
    if vector.ndim != 1 or vector.dtype.kind not in "fiu":
        nulls = vector.ndim == 1 and any(number is None for number in vector)
        raise ValueError("holds a null or NaN" if nulls else "must be a flat list of numbers")
    if not 0 < len(vector) <= MAX_DIMENSIONS:
        raise ValueError(f"has {len(vector):,} numbers; it needs 1 to {MAX_DIMENSIONS:,}")
    if not np.isfinite(vector).all():
        raise ValueError("holds a NaN or an infinity; every number must be finite")
    if not vector.any():
        raise ValueError("is all zeros, so it has no direction")
    return bytes(unit_vectors(vector))


def unit_vectors(vectors: NDArray[Any]) -> NDArray[np.float32]:
    """Scales (..., d) finite vectors, none of them all zeros, to length 1."""
    wide = vectors.astype(np.float64)
    wide /= np.abs(wide).max(axis=-1, keepdims=True)  # Squaring a huge or tiny one would overflow.
    return np.asarray(wide / np.sqrt(np.vecdot(wide, wide))[..., None], "<f4")


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def within_limit(value: Any, info: ValidationInfo) -> Any:
    """Refuses a huge list before the work of checking each entry."""
    if isinstance(value, list) and len(value) > 100:
        context: Context = info.context or Context()
        context.limits.check("candidates", len(value), "entries")
    return value


def _in_utc(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


# A length bound makes pydantic check that the string is valid Unicode.
Text = Annotated[str, Field(min_length=0), BeforeValidator(as_text)]
Ids = Annotated[list[Text], BeforeValidator(_as_list)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Vector = Annotated[bytes, PlainValidator(as_unit_vector, json_schema_input_type=list[float] | str)]


Timestamp = Annotated[datetime, AfterValidator(_in_utc)]
ImageInput = Annotated[Image, PlainValidator(_as_image, json_schema_input_type=str)]
