"""The record format: one list that someone saw, and what they picked.

Requests and Python calls are checked by these models. `ingest/` checks files by the same rules.
"""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from os import PathLike
from typing import Annotated, Any, Literal, Self

import PIL.Image
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from pickrank.errors import quote
from pickrank.schema.conversations import conversation_text, is_conversation, turns_of
from pickrank.schema.features import FeatureValues
from pickrank.schema.fields import (
    Ids,
    ImageInput,
    Number,
    Text,
    Timestamp,
    Vector,
    is_sequence,
    within_limit,
)
from pickrank.schema.parsing import Context
from pickrank.schema.unused import check_candidates_are_left_out, check_query_is_left_out
from pickrank.system.pacing import pause_point

# The two sides of a ranking. Each has its own prompt, adapter and novelty index.
Role = Literal["query", "candidate"]
ROLES: tuple[Role, Role] = ("query", "candidate")

NO_CONTENT = "needs `text`, `image`, `embedding` or `features`"
SOME_LABELS = "only some candidates have a `label`; label all, or use `chosen`"


def repeated_id(id_: str) -> str:
    return f"the id {quote(id_)} is repeated; give each candidate its own"


def pick_not_shown(pick: str, first_id: str) -> str:
    cure = f"`chosen` holds ids, such as {quote(first_id)}"
    return f"the pick {quote(pick)} is not among the candidates; {cure}"


def as_item(value: Any) -> Any:
    """Turns a bare text, conversation, image or vector into the object that it is short for."""
    pause_point()
    if type(value) is dict:
        return value
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, PIL.Image.Image | PathLike):
        return {"image": value}
    if is_conversation(value):
        return {"text": conversation_text(turns_of(value))}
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
    features: FeatureValues | None = None

    @property
    def is_bare(self) -> bool:
        """Whether it has no text, image or vector. It may still have an id and features."""
        return self.text is None and self.image is None and self.embedding is None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.__dict__.get("id") is None and self.is_bare and self.features is None:
            raise ValueError(NO_CONTENT)
        return self


class NamedItem(Item):
    """An item that may have an `id`. With that alone, it is looked up in the catalogue."""

    id: Text | None = None


class Candidate(NamedItem):
    """An item of a list. Its features add to its catalogue's, and override those."""

    base_score: Number | None = None
    propensity: Annotated[Number, Field(ge=0, le=1)] | None = None
    mean_log_position: Annotated[Number, Field(ge=0)] | None = None
    label: Annotated[Number, Field(ge=0, le=1e30)] | None = None


ItemInput = Annotated[Item, BeforeValidator(as_item, json_schema_input_type=str | Item)]
CandidateInput = Annotated[
    Candidate, BeforeValidator(as_item, json_schema_input_type=str | Candidate)
]


def _as_pick(value: Any) -> Any:
    """Turns an entry of a history into an object. Unlike a candidate's, a bare string is an id."""
    return value if isinstance(value, Mapping | BaseModel) else {"id": value}


def _history_within_limit(value: Any, info: ValidationInfo) -> Any:
    if is_sequence(value):
        (info.context or Context()).limits.check("history", len(value), "picks")
    return value


PickInput = Annotated[NamedItem, BeforeValidator(_as_pick, json_schema_input_type=str | NamedItem)]
History = Annotated[list[PickInput], Field(fail_fast=True), BeforeValidator(_history_within_limit)]


@lru_cache(2**14)
def _named(id_: str) -> Candidate:
    return Candidate(id=id_)


def _ids_alone(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Checks a list of candidates. If each is only an id, those that recur are checked once."""
    if type(value) is list and value:
        ids: list[Any] = [each.get("id") for each in value if type(each) is dict and len(each) == 1]
        if len(ids) == len(value) and set(map(type, ids)) == {str} and max(map(len, ids)) < 100:
            with suppress(ValidationError):
                return IdsAlone(map(_named, ids))
    return validate(value)


class IdsAlone(list[Candidate]):
    """Candidates of which nothing is given but their ids."""


class ShownList(BaseModel):
    """A query and its candidates, in the order shown. Left out, they are the whole catalogue."""

    query: ItemInput = Field(default_factory=lambda: Item.model_construct(features={}))
    candidates: Annotated[
        list[CandidateInput],
        Field(min_length=1, fail_fast=True),
        WrapValidator(_ids_alone),
        BeforeValidator(within_limit),
    ] = Field(default_factory=list)
    query_id: Text | None = None
    group: Text | None = None
    timestamp: Timestamp | None = None
    history: History | None = Field(None, description="What the user picked before, oldest first.")

    @cached_property
    def ids(self) -> list[str]:
        """Each candidate's id. One that has none goes by its position, from 0."""
        return [str(at) if c.id is None else c.id for at, c in enumerate(self.candidates)]

    @cached_property
    def labels(self) -> list[float]:
        """Each candidate's label. They are NaN, since what will be picked is not known yet."""
        return [math.nan] * len(self.candidates)

    @property
    def is_whole_catalogue(self) -> bool:
        return not self.candidates

    @model_validator(mode="before")
    @classmethod
    def _nulls_are_left_out(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if value.get("candidates") is None:
            check_candidates_are_left_out(value)
            value = {name: cell for name, cell in value.items() if name != "candidates"}
        query = value.get("query")
        if query is None or (isinstance(query, dict) and not query):
            check_query_is_left_out(value)
            value = {name: cell for name, cell in value.items() if name != "query"}
        return value

    @model_validator(mode="after")
    def _ids_are_distinct(self) -> Self:
        if len(set(ids := self.ids)) < len(ids):
            raise ValueError(repeated_id(Counter(ids).most_common(1)[0][0]))
        return self


class Record(ShownList):
    """A list with its picks, or with a graded `label` on every candidate."""

    chosen: Ids | None = None

    @cached_property
    def labels(self) -> list[float]:
        """Each candidate's grade, or else 1 for a pick and 0 for the others.

        Grades that are all equal prefer nothing, so picks take their place. With neither, the
        labels are NaN, because only an empty `chosen` says that nothing was picked.
        """
        if len(set(self._grades)) > 1 or (self._grades and not self.chosen):
            return self._grades
        if self.chosen is None and not self.is_whole_catalogue:
            return [math.nan] * len(self.candidates)
        picks = set(self.chosen or ())
        return [float(id_ in picks) for id_ in self.ids]

    @cached_property
    def _grades(self) -> list[float]:
        return [c.label for c in self.candidates if c.label is not None]

    @model_validator(mode="after")
    def _picks_were_shown(self) -> Self:
        if self.is_whole_catalogue:
            return self
        if unknown := sorted(set(self.chosen or ()).difference(self.ids)):
            raise ValueError(pick_not_shown(unknown[0], self.ids[0]))
        if 0 < len(self._grades) < len(self.candidates):
            raise ValueError(SOME_LABELS)
        return self
