"""Features that a request gives outside `features`, as in `{"id": "k1", "price": 0.5}`.

That is how a catalogue or a table gives them. Only the names that the model knows are taken, so a
client's other fields never reach the feedback store.
"""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from pickrank.model.model import Model
from pickrank.schema.features import as_mapping
from pickrank.schema.parsing import parse
from pickrank.schema.records import Candidate, Item, as_item
from pickrank.schema.requests import RankRequest
from pickrank.schema.unused import names_within
from pickrank.signals.feature_columns import Feature
from pickrank.signals.field_values import Fields
from pickrank.system.pacing import paced


def with_loose_features(model: Model, request: RankRequest) -> RankRequest:
    """Returns the request with such values among its features. The query's may stand beside it."""
    if not (request.as_sent and (fields := model.manifest.signal(Fields))):
        return request
    sent, context = request.as_sent
    beside = _names(fields.of_query, RankRequest).intersection(sent)
    of_query = _names(fields.of_query, Item).intersection(names_within(sent.get("query")))
    of_candidates = _names(fields.of_candidate, Candidate)
    of_candidates &= set(names_within(sent.get("candidates")))
    if not (beside or of_query or of_candidates):
        return request

    value = {name: each for name, each in sent.items() if name not in beside}
    if beside or of_query:
        query = {} if sent.get("query") is None else dict(as_item(sent["query"]))
        value["query"] = _gathered(query, of_query, {name: sent[name] for name in beside})
    if of_candidates:
        value["candidates"] = [
            _gathered(each, of_candidates, {}) if isinstance(each, dict) else each
            for each in paced(sent["candidates"])
        ]
    return parse(RankRequest, value, context=context)


def _names(features: Iterable[Feature], schema: type[BaseModel]) -> set[str]:
    """Returns the features' names, without those that mean something else in that object."""
    return {feature.name for feature in features}.difference(schema.model_fields)


def _gathered(item: dict[str, Any], names: set[str], more: dict[str, Any]) -> dict[str, Any]:
    """Moves those fields, and `more`, into the item's `features`. What is there already stays."""
    if not (loose := more | {name: item[name] for name in names.intersection(item)}):
        return item
    own = {} if item.get("features") is None else as_mapping(item["features"])
    return {name: item[name] for name in item if name not in names} | {"features": loose | own}
