"""The record format: one list that someone saw, and what they picked.

Files, requests and Python calls are all checked by these models.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping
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
from pydantic_core import PydanticCustomError

from pickrank.errors import quote
from pickrank.schema.conversations import conversation_text, is_conversation, turns_of
from pickrank.schema.features import Features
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
    features: Features | None = None

    @property
    def is_bare(self) -> bool:
        """Whether it has no text, image or vector. It may still have an id and features."""
        return self.text is None and self.image is None and self.embedding is None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.__dict__.get("id") is None and self.is_bare and self.features is None:
            raise ValueError("needs `text`, `image`, `embedding` or `features`")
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

    query: ItemInput = Field(default_factory=lambda: Item.model_construct(features="{}"))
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
            repeated = Counter(ids).most_common(1)[0][0]
            problem = f"the id {quote(repeated)} is repeated; give each candidate its own"
            raise PydanticCustomError("duplicate_id", "{problem}", {"problem": problem})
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

    @property
    def overridden_picks(self) -> list[str]:
        """The picks that do not count as such, because another candidate has a higher grade."""
        if not (self._grades and self.chosen):
            return []
        label_of, best = dict(zip(self.ids, self.labels, strict=True)), max(self.labels)
        return [id_ for id_ in self.chosen if label_of[id_] < best]

    def without(self, ids: Collection[str]) -> "Record":
        """Returns the list as if those candidates had not been shown. The others keep their ids."""
        pairs = zip(self.ids, self.candidates, strict=True)
        values = {name: getattr(self, name) for name in type(self).model_fields}
        values["candidates"] = [c.model_copy(update={"id": i}) for i, c in pairs if i not in ids]
        values["chosen"] = self.chosen and [id_ for id_ in self.chosen if id_ not in ids]
        return self.model_construct(**values)

    @cached_property
    def _grades(self) -> list[float]:
        return [c.label for c in self.candidates if c.label is not None]

    @model_validator(mode="after")
    def _picks_were_shown(self) -> Self:
        if self.is_whole_catalogue:
            return self
        if unknown := sorted(set(self.chosen or ()).difference(self.ids)):
            problem = (
                f"the pick {quote(unknown[0])} is not among the candidates; "
                f"`chosen` holds ids, such as {quote(self.ids[0])}"
            )
            raise PydanticCustomError("pick_not_shown", "{problem}", {"problem": problem})
        if 0 < len(self._grades) < len(self.candidates):
            raise ValueError("only some candidates have a `label`; label all, or use `chosen`")
        return self


class LoggedRecord(Record):
    """A record whose picks may have been reported apart from the list, as clicks are."""

    # Whether nothing was reported. Either nothing fitted, or the client did not say what did.
    is_silent: bool = False


class ServedRecord(LoggedRecord):
    """An impression from the feedback store."""

    # The share of the base's probability that the shown candidates had, where `top_n` cut others.
    shown_share: float = 1.0
    # The history that it was ranked with, in the form of `data/history_entries.py`.
    served_history: str | None = None
    unshown_features: str | None = None
    # Whether it has no pick yet, and is so new that it may still get one.
    is_waiting: bool = False

    @cached_property
    def labels(self) -> list[float]:
        is_unknown = self.is_waiting or self.is_silent
        return [math.nan] * len(self.candidates) if is_unknown else super().labels
