"""A few lists as they were read, so that a person can see whether that was right."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from pickrank.data.contents import Contents
from pickrank.data.lists import Lists
from pickrank.schema.features import Value
from pickrank.schema.results import ExampleRecord

_CANDIDATES = 4
_FEATURES = 20
_CHARACTERS = 160


def example_of(lists: Lists, row: int) -> ExampleRecord:
    """Returns one list in the record format. Of a long list, the picks are sure to be shown."""
    members = lists.starts[row] + np.arange(lists.lengths[row])
    picks_first = members[np.argsort(-lists.labels[members], kind="stable")]
    shown = np.sort(picks_first[:_CANDIDATES])
    is_graded = not np.isin(lists.labels[members], (0, 1)).all()
    candidates = []
    for member in shown.tolist():
        candidate = {"id": lists.ids[member]} | _content(lists.items, lists.item_of[member])
        if not np.isnan(lists.base_scores[member]):
            candidate["base_score"] = float(lists.base_scores[member])
        if own := lists.features[member : member + 1].rows()[0]:
            candidate["features"] = candidate.get("features", {}) | _shortened(own)
        if is_graded:
            candidate["label"] = float(lists.labels[member])
        candidates.append(candidate)

    record = {"query": _content(lists.queries, lists.query_of[row]), "candidates": candidates}
    if lists.is_retrieved[row]:
        record["candidates"] = []
    if not is_graded:
        record["chosen"] = lists.ids[members[lists.labels[members] > 0]].tolist()
    more: dict[str, Any] = {"group": lists.groups[row]} if lists.groups[row] else {}
    if not np.isnan(lists.timestamps[row]):
        more["timestamp"] = datetime.fromtimestamp(lists.timestamps[row], UTC).isoformat()
    return {
        "place": lists.places[row],
        "record": record | more,
        "more_candidates": len(members) - len(shown),
    }


def _shortened(features: Mapping[str, Value]) -> dict[str, Any]:
    first = list(features.items())[:_FEATURES]
    return {name: list(v[:_CANDIDATES]) if isinstance(v, tuple) else v for name, v in first}


def _content(contents: Contents, row: int) -> dict[str, Any]:
    described: dict[str, Any] = {}
    (features,) = contents.features[row : row + 1].rows()
    if (text := contents.texts[row]) or (text == "" and not features):
        described["text"] = text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}…"
    if image := contents.images[row]:
        described["image"] = image.source if isinstance(image.source, str) else image.digest[:12]
    if embedding := contents.embeddings[row]:
        described["embedding"] = f"{len(embedding) // 4} numbers"
    return described | ({"features": _shortened(features)} if features else {})
