"""A request that a model can answer, for the page to open with."""

import base64
from typing import Any

from torch import Tensor

from pickrank.model.bundle import Bundle

_QUERY = "I can't get into my account"
_CANDIDATES = (
    "Reset your password",
    "Unlock a locked account",
    "Close your account",
    "Track an order",
)


def example_request(bundle: Bundle) -> dict[str, Any]:
    query: dict[str, Any] = {"text": _QUERY}
    candidates: list[dict[str, Any]] = [{"text": text} for text in _CANDIDATES]
    if not bundle.manifest.encoder:
        # Blends of training vectors, so that none is given away as it is.
        query = _blend(bundle.novelty["query"].examples[:2])
        items = bundle.novelty["candidate"].examples[:8].split(2)
        candidates = [
            {"id": name} | _blend(pair) for name, pair in zip("abcd", items, strict=False)
        ]
    if bundle.catalogue:
        candidates = [{"id": id_} for id_ in bundle.catalogue.ids[:6]]
    if bundle.manifest.base.kind == "base_score":
        candidates = [candidate | {"base_score": 0} for candidate in candidates]
    return {"query": query, "candidates": candidates}


def _blend(vectors: Tensor) -> dict[str, str]:
    blended = vectors[0].lerp(vectors[-1], 0.4).numpy().astype("<f4")
    return {"embedding": base64.b64encode(blended.tobytes()).decode()}
