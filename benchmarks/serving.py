"""Throughput and latency of one replica, beside bare uvicorn and a cross-encoder."""

import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, cycle, islice
from typing import Any
from unittest import mock

import numpy as np
import psutil
import torch
import uvicorn
from fastapi import FastAPI, Response
from pydantic_core import to_json

from commands import memory
from data_sets import CROSS_ENCODER, EMBEDDER, find_sets, new_folder
from figures import Figures, best_seconds, parser
from made_up import untrained_model
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import objects
from pickrank.data.contents import Contents
from pickrank.data.embedding import embed_contents
from pickrank.data.lists import Lists
from pickrank.encoders.pins import DEFAULT_ENCODER, EncoderPin, ModelPin
from pickrank.encoders.pretrained import ScorePairs
from pickrank.model.answering import answer, as_lists
from pickrank.ranker import load_model
from pickrank.registry.runs import Run
from pickrank.schema.parsing import parse
from pickrank.schema.requests import RankRequest
from pickrank.settings import Limits
from pickrank.system.processes import check_port_is_free
from pickrank.workflows.promote import promote
from traffic import HOST, Server, in_base64, rates, served

NAME, ITEMS = "bench", 1000
SECONDS_PER_SWAP = 45
KINDS = ("ids", "base64 vectors", "JSON vectors", "text")
HAPROXY = {"RAY_SERVE_THROUGHPUT_OPTIMIZED": "1", "RAY_SERVE_ENABLE_HA_PROXY": "1"}


class Requests:
    """Real texts. Candidates recur, and no text query does."""

    def __init__(self, lists: Lists) -> None:
        self.pin = EncoderPin.resolve(DEFAULT_ENCODER)
        self.queries, self.items = (
            self._embedded(side, size) for side, size in [(lists.queries, 32), (lists.items, ITEMS)]
        )
        self._query_vectors, self._item_vectors = self.queries.matrix(), self.items.matrix()
        self._numbers, self._random = count(), np.random.default_rng(0)

    def _embedded(self, side: Contents, size: int) -> Contents:
        texts = [f"{text} {n}" for n, text in zip(range(size), cycle(side.texts), strict=False)]
        contents = Contents.from_columns(texts=objects(texts))
        return embed_contents(contents, self.pin, "candidate", EMBEDDER, dim=0)

    def one(self, kind: str, length: int, samples: int = 256) -> dict[str, Any]:
        number, rows = next(self._numbers), self._random.choice(ITEMS, length, replace=False)
        row = number % len(self.queries)
        if kind == "text":
            query, candidates = f"{number} {self.queries.texts[row]}", list(self.items.texts[rows])
            return {"query": query, "candidates": candidates, "samples": samples}
        write = np.ndarray.tolist if kind == "JSON vectors" else in_base64
        candidates = [
            {"id": str(r)} if kind == "ids" else {"embedding": write(self._item_vectors[r])}
            for r in rows
        ]
        query = {"embedding": write(self._query_vectors[row])}
        return {"query": query, "candidates": candidates, "samples": samples}

    def bodies(self, kind: str, length: int, samples: int = 256) -> Iterator[bytes]:
        endless = (to_json(self.one(kind, length, samples)) for _ in count())
        return endless if kind == "text" else cycle(list(islice(endless, 8)))


def register_two_versions(requests: Requests) -> None:
    model = untrained_model(requests.items.dim)
    model = replace(model, manifest=model.manifest.model_copy(update={"encoder": requests.pin}))
    catalogue = Catalogue(objects(map(str, range(ITEMS))), requests.items, requests.pin)
    for _ in range(2):
        Run(NAME).register(model.with_catalogue(catalogue), None)
    promote(NAME, "1", force=True)


def run_bare(port: int) -> None:
    torch.set_num_threads(1)
    model, limits, api = load_model(NAME), Limits(), FastAPI()
    api.get("/readyz")(lambda: {"model": {"version": model.identity.version}})

    @api.post("/v1/rank")
    async def rank(request: RankRequest) -> Response:
        return Response(
            answer(model, request, limits).model_dump_json(), media_type="application/json"
        )

    uvicorn.run(api, host=HOST, port=port, log_level="error")


@contextmanager
def bare_uvicorn() -> Iterator[Server]:
    port = check_port_is_free(HOST, 0)
    (process := multiprocessing.get_context("spawn").Process(target=run_bare, args=[port])).start()
    try:
        (server := Server(port, psutil.Process(process.pid))).wait_for()
        yield server
    finally:
        process.terminate()


def table(figures: Figures, server: Server, requests: Requests) -> None:
    server.send(islice(requests.bodies("text", ITEMS), 1))
    for length in (10, 50, 500):
        for kind in KINDS:
            for samples, label in [(256, "with uncertainty"), (0, "scores only")]:
                traffic = server.load(requests.bodies(kind, length, samples), 3)
                name = f"{length} candidates, {kind}, {label}"
                figures.add(f"{name}: requests a second", traffic.rate)
                for share in (50, 99):
                    milliseconds = 1000 * np.percentile(traffic.latencies, share)
                    figures.add(f"{name}: p{share}, ms", milliseconds)


def beside_bare_uvicorn(figures: Figures, server: Server, requests: Requests) -> None:
    with bare_uvicorn() as bare, mock.patch.dict(os.environ, HAPROXY), served(NAME) as proxied:
        for kind in KINDS[:3]:
            ours, faster, theirs = rates([server, proxied, bare], [requests.one(kind, 50)])
            figures.add(f"50 candidates, {kind}: Serve over bare uvicorn", ours / theirs, 0.6)
            figures.add(f"50 candidates, {kind}: the same with Ray's HAProxy", faster / theirs, 0.6)


def beside_the_cross_encoder(figures: Figures, server: Server, requests: Requests) -> None:
    """It has all the cores, as the server does, and pays for no HTTP."""
    task, lists = ScorePairs(ModelPin.resolve(CROSS_ENCODER)), [requests.one("text", 50)]
    lists += [requests.one("text", 50) for _ in range(len(requests.queries) - 1)]
    pairs = [(each["query"], text) for each in lists for text in each["candidates"]]
    seconds = best_seconds({"": lambda: EMBEDDER.models.run(task, pairs)}, rounds=1)[""]
    figures.add("50 candidates, the cross-encoder: lists a second", theirs := len(lists) / seconds)
    ours = server.load(requests.bodies("text", 50), 10).rate
    figures.add("50 candidates, text: pickrank over the cross-encoder", ours / theirs, 20)


def cost_of_uncertainty(figures: Figures, requests: Requests) -> None:
    torch.set_num_threads(1)
    model, limits, request = load_model(NAME), Limits(), requests.one("ids", 50)
    sampled, plain = (parse(RankRequest, request | {"samples": n}) for n in (256, 0))
    batch = model.featurise(model.embed(as_lists(model, plain, limits))).take(torch.arange(1))
    work = {
        "sampled": lambda: answer(model, sampled, limits),
        "plain": lambda: answer(model, plain, limits),
    }
    seconds = best_seconds(work | {"head": lambda: model.networks.head(batch)}, 500)
    added = seconds["sampled"] - seconds["plain"]
    figures.add("50 ids: the head alone, ms", 1000 * seconds["head"])
    figures.add("50 ids: what uncertainty adds, ms", 1000 * added)
    figures.add("50 ids: what uncertainty adds, over the head", added / seconds["head"], at_most=7)


def memory_over_time(figures: Figures, server: Server, requests: Requests) -> None:
    """A slow machine stops short of 50,000 requests, and then has no verdict."""
    bodies, sizes, sent = requests.bodies("ids", 10), [], 0
    for turn, version in enumerate("21" * 6):
        promote(NAME, version, force=True)
        is_warm = turn >= 2
        traffic = server.load(islice(bodies, 5_000), SECONDS_PER_SWAP if is_warm else 5)
        sent += is_warm * len(traffic.latencies)
        server.wait_for(version)
        family = server.process.children(recursive=True)
        # Encoders come and go with the autoscaler, and these requests need none.
        sizes.append(memory([p for p in family if ":encoder" not in " ".join(p.cmdline())]))
    figures.add("the server without its encoder, GiB", sizes[1])
    figures.add(
        f"the same after {sent:,} requests and 10 swaps, ratio",
        sizes[-1] / sizes[1],
        None,
        1.05 if sent == 50_000 else None,
    )


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    requests = Requests(next(iter(find_sets(arguments.data)[-1].dataset("test"))))
    os.environ["PICKRANK_HOME"] = str(new_folder())
    register_two_versions(requests)
    with Figures(arguments.json) as figures:
        with served(NAME) as server:
            for part in (beside_bare_uvicorn, table, beside_the_cross_encoder, memory_over_time):
                part(figures, server, requests)
        cost_of_uncertainty(figures, requests)
