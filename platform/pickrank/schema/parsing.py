"""Checking a value against a schema, with errors of one line that say where the fault is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from pickrank.errors import InputError
from pickrank.settings import Limits
from pickrank.system.storage import Location

Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class Context:
    """What the validators need to know beside the value itself."""

    limits: Limits = field(default_factory=Limits)
    # Where images' paths start. A request over HTTP has none, so it can open no file.
    folder: Location | None = None


def parse(
    schema: type[Schema], value: Any, place: str = "", context: Context | None = None
) -> Schema:
    """Returns `value` as that schema, or raises an InputError that starts with `place`."""
    try:
        return schema.model_validate(value, context=context)
    except ValidationError as error:
        problem = error.errors(include_url=False, include_input=False)[0]
    raise InputError(at(place, describe(problem["loc"], problem["msg"])))


def describe(location: Sequence[str | int], message: str) -> str:
    """Puts a field's path before pydantic's message, as in "candidates[2].embedding: …"."""
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return at(path.lstrip("."), message.removeprefix("Value error, "))


def at(place: str, message: str) -> str:
    """Puts a place, such as "picks.jsonl line 3", before a message. A request has no place."""
    return f"{place}: {message}" if place else message
