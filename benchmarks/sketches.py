"""The least that could be written by hand: a ranking in NumPy, and a server that takes cosines."""

import sys
from collections.abc import Callable
from functools import lru_cache

import numpy as np


def numpy_ranking(items: int, dim: int, signals: int, hidden: int) -> Callable[[], np.ndarray]:
    """Five heads and 256 draws for 50 ready rows. It computes no signal, checks no input and builds
    no reply."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32) / 20

    vectors, stds, terms = normal(items, dim), normal(items, dim), normal(5, items, hidden)
    for_signals, second, last = (
        normal(5, signals, hidden),
        normal(5, hidden, hidden),
        normal(5, hidden, 1),
    )
    columns, weights = normal(50, signals), normal(5, signals)
    of_heads, of_items, of_query = normal(5, 256), normal(50, 256), normal(dim, 256)

    def rank() -> np.ndarray:
        rows = random.permutation(items)[:50]
        own, query = vectors[rows], vectors[0]
        lower = np.maximum(terms[:, rows] + terms[:, :1] + columns @ for_signals, 0)
        by_head = own @ query + weights @ columns.T + (np.maximum(lower @ second, 0) @ last)[..., 0]
        scores, apart = by_head.mean(axis=0), query * stds[rows]
        drawn = scores[:, None] + (by_head - scores).T @ of_heads + (own * stds[0]) @ of_query
        drawn += np.sqrt(np.vecdot(apart, apart))[:, None] * of_items
        chances = np.exp(drawn - drawn.max(axis=0))
        both = np.stack([chances / chances.sum(axis=0), drawn.argsort(axis=0).argsort(axis=0)])
        return np.sort(both)[..., [12, 243]]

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
