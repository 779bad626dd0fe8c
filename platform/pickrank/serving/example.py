"""Requests that a model can answer: one for the page to open with, and one to warm it up."""

import base64
import re
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from pickrank.model.input_uncertainty import input_uncertainty
from pickrank.model.model import Model
from pickrank.schema.parsing import parse
from pickrank.schema.requests import UncertaintyRequest
from pickrank.settings import Limits
from pickrank.signals.feature_columns import Feature
from pickrank.signals.field_values import Fields
from pickrank.signals.history import History

_QUERY = "I can't get into my account"
_MOST_ITEMS, _MOST_WORDS, _LONGEST_TITLE = 8, 24, 100
_CANDIDATES = (
    "Reset your password",
    "Unlock a locked account",
    "Close your account",
    "Track an order",
)


def example_request(model: Model) -> dict[str, Any]:
    """Returns the request that the page opens with."""
    query: dict[str, Any] = {"text": _QUERY}
    candidates: list[dict[str, Any]] = [{"text": text} for text in _CANDIDATES]
    if not model.manifest.encoder:
        # Blends of training vectors, so that none is given away as it is.
        query = _blend(model.novelty["query"].examples[:2])
        items = model.novelty["candidate"].examples[:8].split(2)
        candidates = [
            {"id": name} | _blend(pair) for name, pair in zip("abcd", items, strict=False)
        ]
    if (fields := model.manifest.signal(Fields)) and model.manifest.base.kind == "none":
        # Medians and common values, so that no list of the training data is given away.
        query = (
            {"features": _typical(fields.of_query, 0)} if model.manifest.takes_no_query else query
        )
        if fields.of_candidate:
            features = [_typical(fields.of_candidate, turn) for turn in range(3)]
            candidates = [
                {"id": id_, "features": each} for id_, each in zip("abc", features, strict=True)
            ]
    if model.catalogue and "text" in query:
        query = {"text": _most_familiar(model, model.catalogue.contents.texts[:_MOST_ITEMS])}
    if model.catalogue:
        candidates = [{"id": id_} for id_ in model.catalogue.current.ids[:_MOST_ITEMS]]
    request = _with_needs(model, query, candidates)
    if model.retrieves and not model.manifest.needs:
        request = {"query": {} if model.manifest.base.kind == "none" else query}
    if model.catalogue and model.manifest.signal(History):
        request["history"] = list(model.catalogue.ids[:1])
    return request


def warm_up_request(model: Model) -> dict[str, Any]:
    """Returns the smallest request that runs each of the model's pretrained models."""
    item: dict[str, Any] = {"text": "ready"}
    if not model.manifest.encoder:
        item["embedding"] = [1] * model.dim
    return _with_needs(model, item, [dict(item)])


def _most_familiar(model: Model, item_texts: Iterable[str | None]) -> str:
    """Returns a query that the model will not hand over as novel, if it can find one.

    A model keeps no text of its training queries, so the items' own titles and words are tried.
    """
    titles = [text[:_LONGEST_TITLE] for text in item_texts if text]
    words = re.findall(r"\w{3,}", " ".join(titles))[:_MOST_WORDS]
    queries = [_QUERY, *titles, *words]
    request = parse(UncertaintyRequest, {"inputs": queries})
    results = input_uncertainty(model, request, Limits()).results
    return queries[min(results, key=lambda result: result.novelty).index]


def _with_needs(
    model: Model, query: dict[str, Any], candidates: list[dict[str, Any]]
) -> dict[str, Any]:
    """Returns a request, with a made-up value for each column that the model's signals need."""
    request: dict[str, Any] = {"query": query, "candidates": candidates}
    # An id alone takes its content from the catalogue.
    contents = [item for item in (query, *candidates) if item.keys() != {"id"}]
    holders = {"list": [request], "candidate": candidates, "content": contents}
    for column in model.manifest.needs:
        for holder in holders[column.level]:
            holder.setdefault(str(column.field), column.kind.example)
    return request


def _typical(features: Iterable[Feature], turn: int) -> dict[str, Any]:
    """Returns usual values of the numbers and the categories, and other ones in each turn."""
    values: dict[str, Any] = {}
    for feature in features:
        if feature.kind == "number":
            values[feature.name] = feature.quantiles[(16, 8, 24)[turn]]
        elif feature.kind == "category" and feature.common:
            values[feature.name] = feature.common[turn % len(feature.common)]
    return values


def _blend(vectors: Tensor) -> dict[str, str]:
    blended = vectors[0].lerp(vectors[-1], 0.4).numpy().astype("<f4")
    return {"embedding": base64.b64encode(blended.tobytes()).decode()}
