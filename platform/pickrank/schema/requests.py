"""Requests to a model, which are the same in Python, on the command line and over HTTP."""

from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    ValidationInfo,
    model_validator,
)

from pickrank.schema.fields import Text, within_limit
from pickrank.schema.parsing import Context
from pickrank.schema.records import (
    Candidate,
    IdsAlone,
    Item,
    ItemInput,
    NamedItem,
    Role,
    ShownList,
    as_item,
)
from pickrank.schema.unused import notes_on_unused
from pickrank.schema.wishes import Narrowing

DEFAULT_SAMPLES = 256
DEFAULT_COVERAGE = 0.9

Seed = Annotated[int, Field(ge=0, lt=2**63, description="Selects the Monte-Carlo draws.")]


class ForModel(BaseModel):
    model: Text | None = Field(None, description="Which of a server's models. Default: the first.")


class Request(ForModel):
    """A request. Fields that pickrank does not use are let through, and the reply notes them."""

    _notes: list[str] = []
    _as_sent: tuple[dict[str, Any], Context | None] | None = None

    @property
    def notes(self) -> list[str]:
        return self._notes

    @property
    def as_sent(self) -> tuple[dict[str, Any], Context | None] | None:
        """What it was parsed from, if that has unused fields. A model may know them as features."""
        return self._as_sent

    @model_validator(mode="wrap")
    @classmethod
    def _note_unused_fields(
        cls, value: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        request = validate(value)
        if not isinstance(value, dict):
            return request
        fields = cls.__pydantic_fields__
        objects: list[tuple[str, Any, Collection[str]]] = [("", value, fields)]
        is_like = getattr(request, "like", None) is not None
        if "query" in fields and isinstance(value.get("query"), dict) and not is_like:
            objects.append(("query.", value["query"], Item.model_fields))
        for name, schema in (("candidates", Candidate), ("inputs", Item), ("history", NamedItem)):
            if name in fields and not isinstance(getattr(request, name), IdsAlone | None):
                objects.append((f"{name}[].", value.get(name), schema.model_fields))
        request._notes = notes_on_unused(objects)
        if request._notes:
            request._as_sent = value, info.context
        return request


class RankOptions(BaseModel):
    """How to rank: all of a request but its list."""

    top_n: int | None = Field(None, ge=1, description="How many results to return. Default: all.")
    samples: int = Field(
        DEFAULT_SAMPLES, ge=0, description="Monte-Carlo samples. 0: no uncertainty."
    )
    coverage: float = Field(
        DEFAULT_COVERAGE, gt=0, lt=1, description="How often the shortlist should hold the pick."
    )
    seed: Seed = 0
    exact: bool = Field(False, description="Run the heads on every sampled vector. Slow.")
    explore: float = Field(
        0, ge=0, le=1, description="The chance that one draw of the scores gives the order."
    )
    precision: float | None = Field(
        None, gt=0, lt=1, description="Asks for a `decision`: the share of answers to be right."
    )
    explain: bool = Field(False, description="Asks for each result's `contributions`.")


DEFAULT_OPTIONS = RankOptions()
SCORES_ONLY = RankOptions(samples=0)


class RankRequest(Request, RankOptions, Narrowing, ShownList):
    """A query and the candidates to order. Left out, they come from the model's catalogue."""

    query: Annotated[
        NamedItem, BeforeValidator(as_item, json_schema_input_type=str | NamedItem)
    ] = Field(
        default_factory=lambda: NamedItem.model_construct(features={}),
        description="With only an `id`, it asks for items like that one.",
    )

    @property
    def like(self) -> str | None:
        return self.query.id if self.query.is_bare and self.query.features is None else None


class InputOptions(Request):
    """The options of the calls that look at single inputs."""

    role: Role = Field("query", description="Whose adapter and training sample to use.")
    seed: Seed = 0
    samples: int = Field(DEFAULT_SAMPLES, ge=1)


class UncertaintyRequest(InputOptions):
    """Queries or candidates whose spread and novelty are wanted."""

    inputs: Annotated[
        list[ItemInput], Field(min_length=1, fail_fast=True), BeforeValidator(within_limit)
    ]
    return_samples: bool = Field(False, description="Whether to send each input's samples.")


class CoherenceRequest(InputOptions):
    """A few inputs whose likeness is wanted."""

    inputs: Annotated[list[ItemInput], Field(min_length=2, max_length=8)]
