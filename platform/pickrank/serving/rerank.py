"""Cohere's and text-embeddings-inference's rerank routes."""

from itertools import islice
from re import finditer
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, BeforeValidator, Field

from pickrank.encoders.embedder import as_matrix
from pickrank.encoders.pretrained import MAX_CHARACTERS, Excess
from pickrank.errors import InputError
from pickrank.model.model import Model
from pickrank.schema.fields import within_limit
from pickrank.schema.parsing import Context, parse, with_limits
from pickrank.schema.requests import DEFAULT_SAMPLES, RankRequest, Request
from pickrank.serving.guard import COHERE_ROUTE, NO_TEXTS, TEI_ROUTE
from pickrank.serving.service import Service

Texts = Annotated[list[str], Field(fail_fast=True), BeforeValidator(within_limit)]


class CohereRequest(Request):
    """A request in Cohere's format."""

    model: str = Field("", description="Ignored: a server has one model.")
    query: str
    documents: Texts
    top_n: int | None = Field(None, ge=1)
    max_tokens_per_doc: int | None = Field(None, ge=1, description="Counted in words.")
    priority: int | None = Field(None, ge=0, le=999, description="Ignored.")


class TeiRequest(BaseModel):
    """A request in text-embeddings-inference's format."""

    query: str
    texts: Texts
    raw_scores: bool = False
    return_text: bool = False
    truncate: bool | None = None
    truncation_direction: Literal["right", "left", "Right", "Left"] = "right"


def rerank_routes(service: Service) -> APIRouter:
    router, limits = APIRouter(), service.limits

    def as_ours(**values: Any) -> RankRequest:
        return parse(RankRequest, values, context=Context(limits))

    @router.post(COHERE_ROUTE)
    async def cohere_rerank(
        request: Annotated[CohereRequest, with_limits(limits, CohereRequest)],
    ) -> dict[str, Any]:
        """Cohere's format. `relevance_score` is `probability`, and `id` is the `request_id`."""
        if not request.documents:
            raise HTTPException(400, "documents is empty")
        documents = [_first_words(text, request.max_tokens_per_doc) for text in request.documents]
        ours = as_ours(query=request.query, candidates=documents, top_n=request.top_n)
        reply = await service.rank(ours)
        results = [{"index": r.index, "relevance_score": r.probability} for r in reply.results]
        return {
            "id": reply.request_id,
            "results": results,
            "meta": {"api_version": {"version": "2"}, "warnings": request.notes},
        }

    @router.post(TEI_ROUTE)
    async def tei_rerank(
        request: Annotated[TeiRequest, with_limits(limits, TeiRequest)],
    ) -> list[dict[str, Any]]:
        """text-embeddings-inference's format. `score` is `probability`, unless `raw_scores`."""
        if not request.texts:
            raise HTTPException(400, NO_TEXTS)
        model = service.models.for_group(None)
        samples = 0 if request.raw_scores else DEFAULT_SAMPLES
        ours = as_ours(query=request.query, candidates=request.texts, samples=samples)
        if request.truncate is False or request.truncation_direction.lower() == "left":
            query, *texts = await service.waiting(_kept_ends, model, request)
            ours = as_ours(query=query, candidates=texts, samples=samples)
        # This format has no place for the request_id that a pick needs.
        reply = await service.rank(ours, model, can_be_picked=False)
        return [
            {"index": r.index, "score": r.score if request.raw_scores else r.probability}
            | ({"text": request.texts[r.index]} if request.return_text else {})
            for r in sorted(reply.results, key=lambda r: (r.score, r.index), reverse=True)
        ]

    return router


def _first_words(text: str, count: int | None) -> str:
    if count is None or count > MAX_CHARACTERS:
        return text
    beyond = next(islice(finditer(r"\S+", text), count, None), None)
    return text[: beyond.start()].rstrip() if beyond else text


def _kept_ends(model: Model, request: TeiRequest) -> list[str]:
    """Returns the query and the texts as cut from the left, or raises if they may not be cut."""
    texts = [request.query, *request.texts]
    if not (pin := model.manifest.encoder):
        return texts
    rows = model.embedder.compute(Excess(pin, "query"), texts[:1])
    rows += model.embedder.compute(Excess(pin, "candidate"), texts[1:])
    excess = as_matrix(rows, len(texts))[:, 0]
    for index, cut in enumerate(excess):
        if cut and request.truncate is False:
            name = f"texts[{index - 1}]" if index else "query"
            raise InputError(f"{name} is longer than {pin.name} reads; shorten it, or set truncate")
    return [text[int(cut) :] for text, cut in zip(texts, excess, strict=True)]
