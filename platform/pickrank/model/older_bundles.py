"""Reading the manifests that earlier releases wrote."""

from typing import Any

from pydantic import BaseModel

from pickrank.data.ledger import UnlistedTraining
from pickrank.data.position_bias import PositionBias
from pickrank.data.splits import Splitter
from pickrank.errors import InputError
from pickrank.recipe import Recipe
from pickrank.schema.parsing import parse
from pickrank.signals import BASIC_SIGNALS

Fields = dict[str, Any]
_NEVER_RELEASED = range(2, 5)


def upgraded(fields: Fields) -> Fields:
    """Returns the fields of a released `bundle.json`, as the newest version has them."""
    version = int(fields["format_version"])
    if version in _NEVER_RELEASED:
        raise InputError(f"has format version {version}, which no release wrote; train again")
    return _from_version_1(fields) if version == 1 else fields


class _Version1(BaseModel):
    """The fields of version 1 that later versions say in another way."""

    recipe: Recipe
    splitter: Splitter = Splitter()
    fitted_until: float | None = None


def _from_version_1(fields: Fields) -> Fields:
    """Version 1 has no ledger and only the basic signals. Its recipe has its position bias."""
    old = parse(_Version1, fields)
    was_by_time = old.splitter.by == "time"
    # Such a model may continue one that was trained on undated lists, split by that day's default.
    splitter = Splitter(by="group", seed=old.recipe.split_seed) if was_by_time else old.splitter
    unlisted = UnlistedTraining(
        splitter=splitter, was_by_time=was_by_time, fitted_until=old.fitted_until
    )
    return fields | {
        "position_bias": PositionBias.everywhere(float(old.recipe.position_bias)),
        "unlisted_training": unlisted,
        "signals": BASIC_SIGNALS,
        "recipe": fields["recipe"] | {"signals": "basic"},
    }
