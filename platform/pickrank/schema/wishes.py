"""What a request asks of its results: `exclude`, `filter`, and likeness to a given item."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from pickrank.errors import quote
from pickrank.schema.fields import Ids, Text, is_sequence
from pickrank.schema.parsing import Context

_MOST_KEYS, _MOST_VALUES = 32, 1_000


class Range(BaseModel):
    """The numbers from `min` to `max`, both included."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("a range needs `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        return self


def _as_condition(value: Any) -> Any:
    if isinstance(value, dict | Range):
        return Range.model_validate(value)
    values = list(value) if is_sequence(value) else [value]
    if len(values) > _MOST_VALUES:
        raise ValueError(f"has over {_MOST_VALUES:,} values")
    values = [each.item() if hasattr(each, "item") else each for each in values]
    for each in values:
        if not isinstance(each, str | int | float):
            raise ValueError(f"{quote(each)} is no value; give one, a list, or `min` and `max`")
    return values


def _within_limit(value: Any, info: ValidationInfo) -> Any:
    if is_sequence(value):
        (info.context or Context()).limits.check("history", len(value), "ids")
    return value


Condition = Annotated[
    Range | list[bool | int | float | str],
    BeforeValidator(_as_condition, json_schema_input_type=Range | list[Any] | str | float | bool),
]


class Narrowing(BaseModel):
    """Which items may be among the results."""

    exclude: Annotated[Ids, BeforeValidator(_within_limit)] | None = Field(
        None, description="The ids of items to leave out."
    )
    filter: Annotated[dict[str, Condition], Field(max_length=_MOST_KEYS)] | None = Field(
        None,
        description="Keeps the items whose features match: a value, any of a list, or a range.",
    )


class Wishes(Narrowing):
    """All of that, as a list's column `wishes` holds it in JSON."""

    like: Text | None = None
    # The picks before the newest 200, which matter where nobody picks an item twice.
    earlier: list[str] = []

    @property
    def narrows(self) -> bool:
        return bool(self.exclude or self.filter or self.like)
