"""The least that could be written by hand: a ranking in NumPy, and a server that takes cosines."""

import sys
from collections.abc import Callable
from functools import lru_cache

import numpy as np


def numpy_ranking(items: int, dim: int, signals: int, hidden: int) -> Callable[[], np.ndarray]:
    """The head, its gradients and 256 samples for 50 ready rows. It computes no signal, checks no
    input and builds no reply. A linear head has a `hidden` of 0."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32) / 20

    vectors, stds, terms = normal(items, dim), normal(items, dim), normal(items, hidden)
    first, second, last = normal(hidden, 2 * dim), normal(hidden, hidden), normal(hidden)
    for_signals, columns, weights = normal(signals, hidden), normal(50, signals), normal(signals)
    draws, gumbel = normal(50, 256), normal(50, 256)

    def rank() -> np.ndarray:
        rows = random.permutation(items)[:50]
        own, query = vectors[rows], vectors[0]
        lower = np.maximum(terms[rows] + terms[0] + columns @ for_signals, 0)
        upper = np.maximum(lower @ second, 0)
        scores = own @ query + columns @ weights + upper @ last
        slopes = ((upper > 0) * last @ second.T * (lower > 0)) @ first
        shared, apart = (slopes[:, :dim] + own) * stds[0], (slopes[:, dim:] + query) * stds[rows]
        covariance = shared @ shared.T + np.diag(np.vecdot(apart, apart))
        sampled = scores[:, None] + np.linalg.cholesky(covariance) @ draws
        chances = np.exp(sampled - sampled.max(axis=0))
        ranks = np.sort((sampled + gumbel).argsort(axis=0).argsort(axis=0), axis=1)[:, [12, 243]]
        return np.column_stack([(chances / chances.sum(axis=0)).mean(axis=1), ranks])

    return rank


def serve_cosines(encoder: str, port: int) -> None:
    """sentence-transformers behind FastAPI, with the vectors of recurring texts kept."""
    import uvicorn
    from fastapi import FastAPI
    from sentence_transformers import SentenceTransformer

    model, api = SentenceTransformer(encoder), FastAPI()
    vector = lru_cache(20_000)(lambda text: model.encode(text, normalize_embeddings=True))
    api.get("/readyz")(lambda: {"model": {"version": "bare"}})

    @api.post("/v1/rank")
    async def rank(request: dict) -> list[int]:
        cosines = np.stack(list(map(vector, request["candidates"]))) @ vector(request["query"])
        return (-cosines).argsort().tolist()

    uvicorn.run(api, host="127.0.0.1", port=port, log_level="error")


if __name__ == "__main__":
    serve_cosines(sys.argv[1], int(sys.argv[2]))
