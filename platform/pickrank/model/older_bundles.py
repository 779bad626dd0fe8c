"""Reading the manifests of older bundles, one format version at a time."""

from typing import Any

from pydantic import BaseModel

from pickrank.data.ledger import UnlistedTraining
from pickrank.data.position_bias import PositionBias
from pickrank.data.splits import Splitter
from pickrank.recipe import Recipe
from pickrank.schema.parsing import parse
from pickrank.signals import BASIC_SIGNALS

Fields = dict[str, Any]


def upgraded(fields: Fields) -> Fields:
    """Returns the fields of a `bundle.json` of any version, as the newest version has them."""
    version = int(fields["format_version"])
    if version < 2:
        fields = _from_version_1(fields)
    if version < 3:
        fields = _from_version_2(fields)
    if version < 4 and isinstance(fields.get("recipe"), dict):
        fields = fields | {"recipe": fields["recipe"] | {"signals": "basic"}}
    return fields


class _Version1(BaseModel):
    """The fields of version 1 that later versions say in another way."""

    recipe: Recipe
    splitter: Splitter = Splitter()
    fitted_until: float | None = None


def _from_version_1(fields: Fields) -> Fields:
    """Version 1 has no ledger and no checksum. Its position bias is the number in its recipe."""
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
    }


def _from_version_2(fields: Fields) -> Fields:
    """Version 2 does not list its signals, which were always these two."""
    return fields | {"signals": BASIC_SIGNALS}
