"""The record format: one list that someone saw, and what they picked.

Files, requests and Python calls are all checked by these models.
"""

import math
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import Annotated, Any, Literal, Self

import PIL.Image
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    model_validator,
)
from pydantic_core import PydanticCustomError

from pickrank.errors import quote
from pickrank.schema.fields import Ids, ImageInput, Number, Text, Timestamp, Vector, within_limit

# The two sides of a ranking. Each has its own prompt, adapter and novelty index.
Role = Literal["query", "candidate"]
ROLES: tuple[Role, Role] = ("query", "candidate")


def _as_item(value: Any) -> Any:
    """Turns a bare text, image or vector into the object that it is short for."""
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


class Item(BaseModel):
    """A query or a candidate. Its `embedding`, if it has one, is used, else its `image`."""

    text: Text | None = None
    image: ImageInput | None = None
    embedding: Vector | None = None

    @property
    def is_bare(self) -> bool:
        return self.text is None and self.image is None and self.embedding is None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.__dict__.get("id") is None and self.is_bare:
            raise ValueError("needs `text`, `image` or `embedding`")
        return self


class Candidate(Item):
    """An item of a list. With an `id` alone, it is looked up in the catalogue."""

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
    timestamp: Timestamp | None = None

    @cached_property
    def ids(self) -> list[str]:
        """Each candidate's id. One that has none goes by its position, from 0."""
        return [str(at) if c.id is None else c.id for at, c in enumerate(self.candidates)]

    @cached_property
    def labels(self) -> list[float]:
        """Each candidate's label. They are NaN, since what will be picked is not known yet."""
        return [math.nan] * len(self.candidates)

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
        """Each candidate's grade if it has one, and else 1 for a pick and 0 for the others."""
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
