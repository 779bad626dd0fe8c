"""The record format: one list that someone saw, and what they picked.

Files, requests and Python calls are all checked by these models.
"""

import base64
import binascii
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from os import PathLike
from typing import Annotated, Any, Self, TypeVar

import numpy as np
import PIL.Image
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from pickrank.data.contents import Content
from pickrank.errors import InputError, quote
from pickrank.schema.images import Image
from pickrank.settings import Limits
from pickrank.system.storage import Location

MAX_DIMENSIONS = 16_384


def _as_text(value: Any) -> Any:
    """7 and 7.0, which is how pandas writes 7 in a column with gaps, are both "7"."""
    if type(value) is str:
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal):
        return str(value)
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    return value


def as_id(value: Any, place: str, name: str) -> str:
    if isinstance(id_ := _as_text(value), str) and id_:
        return id_
    if value is None or value == "":
        raise InputError(f"{place}: {name} is missing; fill it, or name its column with --column")
    raise InputError(f"{place}: {name}: {quote(value)} is not an id; write it as a string")


def _as_image(value: Any, info: ValidationInfo) -> Image:
    return Image.of(value, folder=info.context)


def _as_unit_vector(value: Any) -> bytes:
    """Numbers or base64 → little-endian float32 of length 1. As bytes, it can be a dict key."""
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
    wide = vector.astype(np.float64)
    if not (largest := np.abs(wide).max()):
        raise ValueError("is all zeros, so it has no direction")
    wide /= largest  # Squaring a huge or tiny number first would overflow.
    return bytes((wide / np.sqrt(wide @ wide)).astype("<f4"))


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def within_limit(value: Any) -> Any:
    """Refuses a huge list before the work of checking each entry."""
    if isinstance(value, list) and len(value) > 100:
        Limits.from_environment().check("candidates", len(value), "entries")
    return value


def _in_utc(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _as_item(value: Any) -> Any:
    if type(value) is dict:
        return value
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, PIL.Image.Image | PathLike):
        return {"image": value}
    if isinstance(value, list | tuple) or hasattr(value, "__array__"):
        return {"embedding": value}
    if isinstance(value, Mapping | BaseModel):
        return value
    raise ValueError("must be a string, or an object with `text`, `image`, `embedding` or `id`")


# A length bound makes pydantic check that the string is valid Unicode.
Text = Annotated[str, Field(min_length=0), BeforeValidator(_as_text)]
Ids = Annotated[list[Text], BeforeValidator(_as_list)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Vector = Annotated[bytes, PlainValidator(_as_unit_vector, json_schema_input_type=list[float] | str)]


class Item(BaseModel):
    """A query or a candidate. Its `embedding`, if it has one, is used, else its `image`."""

    text: Text | None = None
    image: Annotated[Image, PlainValidator(_as_image, json_schema_input_type=str)] | None = None
    embedding: Vector | None = None

    @property
    def content(self) -> Content:
        return self.text, self.image, self.embedding

    @property
    def is_bare(self) -> bool:
        return self.text is None and self.image is None and self.embedding is None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.__dict__.get("id") is None and self.is_bare:
            raise ValueError("needs `text`, `image` or `embedding`")
        return self


class Candidate(Item):
    """With an `id` alone, it is looked up in the catalogue."""

    id: Text | None = None
    base_score: Number | None = None
    propensity: Annotated[Number, Field(ge=0, le=1)] | None = None
    label: Annotated[Number, Field(ge=0, le=1e30)] | None = None


ItemInput = Annotated[Item, BeforeValidator(_as_item, json_schema_input_type=str | Item)]
CandidateInput = Annotated[
    Candidate, BeforeValidator(_as_item, json_schema_input_type=str | Candidate)
]


class ShownList(BaseModel):
    """A query and its candidates, in the order shown."""

    query: ItemInput
    candidates: Annotated[
        list[CandidateInput], Field(min_length=1, fail_fast=True), BeforeValidator(within_limit)
    ]
    query_id: Text | None = None
    group: Text | None = None
    timestamp: Annotated[datetime, AfterValidator(_in_utc)] | None = None

    @cached_property
    def ids(self) -> list[str]:
        return [str(at) if c.id is None else c.id for at, c in enumerate(self.candidates)]

    @cached_property
    def labels(self) -> list[float]:
        return [0.0] * len(self.candidates)

    @model_validator(mode="after")
    def _ids_are_distinct(self) -> Self:
        if len(set(ids := self.ids)) < len(ids):
            repeated = Counter(ids).most_common(1)[0][0]
            problem = f"the id {quote(repeated)} is repeated; give each candidate its own"
            raise PydanticCustomError("duplicate_id", "{problem}", {"problem": problem})
        return self


class Record(ShownList):
    """A list with its picks, or with a graded `label` on every candidate."""

    chosen: Ids | None = None

    @cached_property
    def labels(self) -> list[float]:
        graded = [c.label for c in self.candidates if c.label is not None]
        picks = set(self.chosen or ())
        return graded or [float(id_ in picks) for id_ in self.ids]

    @model_validator(mode="after")
    def _picks_were_shown(self) -> Self:
        if unknown := sorted(set(self.chosen or ()).difference(self.ids)):
            problem = (
                f"the pick {quote(unknown[0])} is not among the candidates; "
                f"`chosen` holds ids, such as {quote(self.ids[0])}"
            )
            raise PydanticCustomError("pick_not_shown", "{problem}", {"problem": problem})
        if len(self.labels) < len(self.candidates):
            raise ValueError("only some candidates have a `label`; label all, or use `chosen`")
        return self


class ServedRecord(Record):
    """An impression from the feedback store."""

    # The share of the base's probability that the shown candidates had, where `top_n` cut others.
    shown_share: float = 1.0


Model = TypeVar("Model", bound=BaseModel)


class RecordError(InputError):
    kind = "broken_record"


def parse(model: type[Model], value: Any, place: str = "", folder: Location | None = None) -> Model:
    """Validates `value`, or raises an InputError of one line that starts with `place`.

    Images' paths start at `folder`. Without one, no path is opened.
    """
    try:
        return model.model_validate(value, context=folder)
    except ValidationError as error:
        problem = error.errors(include_url=False, include_input=False)[0]
    refusal = RecordError(at(place, describe(problem["loc"], problem["msg"])))
    if problem["type"] in ("duplicate_id", "pick_not_shown"):
        refusal.kind = problem["type"]
    raise refusal


def describe(location: Sequence[str | int], message: str) -> str:
    """("candidates", 2, "embedding") and pydantic's message → "candidates[2].embedding: …"."""
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return at(path.lstrip("."), message.removeprefix("Value error, "))


def at(place: str, message: str) -> str:
    return f"{place}: {message}" if place else message
