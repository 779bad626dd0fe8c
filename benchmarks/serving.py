"""Ranking in Python and through both servers, beside the least that could be written by hand."""

import gzip
import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic_core import to_json

from commands import memory, running
from data_sets import CROSS_ENCODER, DataSet, find_sets, fit, new_folder
from fairness import heavy_requests, latencies_beside
from figures import Figures, best_seconds, in_turns, parser
from pickrank import Ranker
from pickrank.encoders.general import general_model
from pickrank.encoders.pins import DEFAULT_ENCODER, ModelPin
from pickrank.stored.bundle import load_bundle, save_bundle
from pickrank.system.processes import check_port_is_free
from sketches import numpy_ranking
from traffic import HOST, Server, in_base64, served

HERE = Path(__file__).parent
CANDIDATES = 50
PARTS = "python", "servers", "fairness"
Servers = dict[str, Server]


@dataclass(frozen=True)
class Task:
    """A model of a data set, with a catalogue of all its candidates."""

    bundle: Path
    items: list[dict[str, str]]
    queries: list[str]

    @classmethod
    def of(cls, data: DataSet, rows: int) -> "Task":
        """So many lists train, and each has the whole catalogue."""
        train, test = (records_in(data.file(stem)) for stem in ("train", "test"))
        items = list({c["id"]: c for each in train for c in each["candidates"]}.values())
        some = [each | {"candidates": None} for each in random.Random(0).sample(train, rows)]
        save_bundle(fit(some, catalogue=items), folder := new_folder())
        queries = list(dict.fromkeys(record["query"][-80:] for record in test))
        return cls(Path(folder.uri), items, queries)

    def requests(self, kind: str) -> Iterator[dict[str, Any]]:
        """Each has other candidates. 20 queries recur, unless the kind says that each is new."""
        for number in _NUMBERS:
            query, items = self.queries[number % 20], random.sample(self.items, CANDIDATES)
            if kind in ("a new query", "texts"):
                query = f"{self.queries[number % len(self.queries)]} {number}"
            shown = [item["text"] if kind == "texts" else {"id": item["id"]} for item in items]
            yield {"query": query, "candidates": shown, "samples": 256 * (kind != "scores only")}

    def bodies(self, kind: str) -> Iterator[bytes]:
        endless = map(to_json, self.requests(kind))
        return cycle(list(islice(endless, 500))) if kind == "ids" else endless


_NUMBERS = count()


def records_in(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path) as lines:
        return list(map(json.loads, lines))


def milliseconds(ranker: Ranker, requests: Iterator[dict[str, Any]]) -> Callable[[], float]:
    def median_call() -> float:
        calls = dict(enumerate(partial(ranker.rank, **each) for each in islice(requests, 60)))
        return 1000 * float(np.median(list(best_seconds(calls, 0).values())))

    return median_call


def in_python(figures: Figures, task: Task) -> None:
    ranker, model = Ranker.load(task.bundle), load_bundle(task.bundle)
    hidden = model.manifest.shapes.hidden_dim
    sketch = numpy_ranking(len(task.items), model.dim, model.manifest.signal_dim, hidden)
    kinds = "ids", "scores only", "a new query"
    turns = {f"Ranker.rank, {kind}": milliseconds(ranker, task.requests(kind)) for kind in kinds}
    turns["the NumPy sketch"] = lambda: (
        20 * best_seconds({"": lambda: [sketch() for _ in range(50)]}, 0)[""]
    )
    costs = in_turns(turns, 7)
    for name, cost in costs.items():
        figures.add(f"{name}, ms", cost)
    ratio = costs["Ranker.rank, ids"] / costs["the NumPy sketch"]
    figures.add("Ranker.rank over the sketch", ratio)


def categories(figures: Figures) -> None:
    """`rank_many` on 1,000 queries, with uncertainty. Queries and categories have ready vectors."""
    draw, work = np.random.default_rng(0), {}
    for size in (100, 1_000):
        centres = draw.normal(size=(size, 384))
        chosen = np.arange(4_000) % size
        queries = map(in_base64, centres[chosen] + 3 * draw.normal(size=(4_000, 384)))
        rows = [
            {"query": {"embedding": query}, "chosen": [f"c{n}"]}
            for query, n in zip(queries, chosen, strict=True)
        ]
        items = [{"id": f"c{n}", "embedding": vector} for n, vector in enumerate(centres)]
        model = fit(rows[:3_000], catalogue=items, epochs=1, adapter_epochs=1)
        requests = [{"query": row["query"]} for row in rows[3_000:]]
        work[size] = partial(Ranker(model).rank_many, requests, top_n=5)
    seconds = best_seconds(work, 1)
    figures.add("a query among 100 categories, in a batch, ms", seconds[100])
    figures.add("1,000 categories over 100", seconds[1_000] / seconds[100], at_most=12)


def start_servers(figures: Figures, task: Task, stack: ExitStack) -> Servers:
    servers = {}
    for name, flags in {"Ray Serve": [], "in process": ["--in-process"]}.items():
        start = time.perf_counter()
        servers[name] = server = stack.enter_context(served(task.bundle, *flags))
        figures.add(f"{name}: seconds until ready", time.perf_counter() - start)
        server.send(islice(task.bodies("texts"), 100))
        processes = [server.process, *server.process.children(recursive=True)]
        figures.add(f"{name}: GiB", memory(processes))
    return servers


def throughput(figures: Figures, servers: Servers, task: Task) -> None:
    for kind in ("ids", "a new query", "texts"):
        latencies: dict[str, list[float]] = {name: [] for name in servers}

        def rate(name: str, bodies: Iterator[bytes], noted: list[float]) -> float:
            noted += (traffic := servers[name].load(bodies, 2)).latencies
            return traffic.rate

        rates = in_turns({n: partial(rate, n, task.bodies(kind), latencies[n]) for n in servers}, 5)
        for name, seconds in latencies.items():
            figures.add(f"{kind}, {name}: requests a second", rates[name])
            for share in (50, 99):
                what = f"p{share} of {len(seconds):,}, ms"
                figures.add(f"{kind}, {name}: {what}", 1000 * np.percentile(seconds, share))


def beside_the_others(figures: Figures, server: Server, task: Task) -> None:
    """Each side has one thread. The cross-encoder pays for no HTTP."""
    model, requests = general_model(ModelPin.resolve(CROSS_ENCODER), "cpu"), task.requests("texts")

    def cross_encoder() -> float:
        pairs = [(r["query"], text) for r in islice(requests, 4) for text in r["candidates"]]
        return 4 / best_seconds({"": lambda: model.predict(pairs, show_progress_bar=False)}, 0)[""]

    port = check_port_is_free(HOST, 0)
    with running(DEFAULT_ENCODER, port, program=[str(HERE / "sketches.py")]) as process:
        (bare := Server(port, process)).wait_for()
        bare.send(islice(task.bodies("texts"), 100))
        turns = {
            "pickrank": lambda: server.load(task.bodies("texts"), 2).rate,
            "FastAPI with cosines": lambda: bare.load(task.bodies("texts"), 2).rate,
            "the cross-encoder": cross_encoder,
        }
        rates = in_turns(turns, 5)
    for name, rate in list(rates.items())[1:]:
        figures.add(f"texts, {name}: requests a second", rate)
        figures.add(f"texts, in process over {name}", rates["pickrank"] / rate)


def fairness(figures: Figures, name: str, server: Server, task: Task) -> None:
    usual = np.median(server.send(islice(task.bodies("ids"), 500), clients=1).latencies)
    figures.add(f"{name}: a light request alone, ms", 1000 * usual)
    for kind, route, heavy in heavy_requests(dim=384):
        times = np.array(latencies_beside(server, task.bodies("ids"), route, heavy)) / usual
        figures.add(
            f"{name}, beside {kind}: p99 of {len(times):,}", np.percentile(times, 99), None, 20
        )
        figures.add(f"{name}, beside {kind}: the slowest", times.max(), at_most=20)


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    arguments = flags.parse_args()
    if not (data := next((d for d in find_sets(arguments.data) if d.name == "clinc150"), None)):
        raise SystemExit("the data has no folder named clinc150")
    torch.set_num_threads(1)
    intents = Task.of(data, rows=3_000)
    with Figures(arguments.json) as figures, ExitStack() as stack:
        if "python" in arguments.only:
            in_python(figures, intents)
            categories(figures)
        if {"servers", "fairness"} & {*arguments.only}:
            servers = start_servers(figures, intents, stack)
        if "servers" in arguments.only:
            throughput(figures, servers, intents)
            beside_the_others(figures, servers["in process"], intents)
        for name in servers if "fairness" in arguments.only else ():
            fairness(figures, name, servers[name], intents)
