"""Ranking, serving, evaluating and training, in turns with the first release on the same data."""

import gzip
import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic_core import to_json

from commands import cost_of, memory, running
from data_sets import CROSS_ENCODER, DataSet, find_sets, new_folder
from fairness import heavy_requests, latencies_beside
from figures import Figures, best_seconds, parser
from pickrank.encoders.general import general_model
from pickrank.encoders.pins import DEFAULT_ENCODER, ModelPin
from pickrank.stored.bundle import load_bundle
from pickrank.system.processes import check_port_is_free
from sketches import numpy_ranking
from traffic import HOST, Server, served
from versions import RELEASE, Version, in_turns

HERE = Path(__file__).parent
CANDIDATES = 50
PARTS = "python", "servers", "fairness"
Versions = dict[str, Version]


@dataclass(frozen=True)
class Task:
    """A data set's files, with a catalogue of all its candidates."""

    name: str
    folder: Path
    items: list[dict[str, str]]
    queries: list[str]

    @classmethod
    def of(cls, data: DataSet, rows: int | None = None) -> "Task":
        """With `rows`, so many lists train, and every list has the whole catalogue."""
        data.embedded("train", "test")  # This fills the cache.
        files = {s: records_in(data.file(s)) for s in ("train", "test")}
        items = list({c["id"]: c for each in files["train"] for c in each["candidates"]}.values())
        if rows:
            files["train"] = random.Random(0).sample(files["train"], rows)
            for record in files["train"] + files["test"]:
                record["candidates"] = [{"id": item["id"]} for item in items]
        folder = Path(new_folder().uri)
        for stem, records in (files | {"catalogue": items}).items():
            (folder / f"{stem}.jsonl").write_bytes(b"\n".join(map(to_json, records)))
        queries = list(dict.fromkeys(record["query"][-80:] for record in files["test"]))
        return cls(data.name, folder, items, queries)

    def bundle(self, version: Version) -> Path:
        return version.home / self.name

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


def compare(figures: Figures, name: str, costs: dict[str, float], target: float | None) -> None:
    for side, cost in costs.items():
        figures.add(f"{name}: {side}", cost)
    figures.add(f"{name}: times as good", costs["release"] / costs["now"], target)


def each_version(versions: Versions, measure: Callable[[Version], Any], rounds: int) -> Any:
    def chosen(version: Version) -> Any:
        with version.chosen():
            return measure(version)

    return in_turns({side: partial(chosen, each) for side, each in versions.items()}, rounds)


def train(task: Task, version: Version) -> float:
    flags = ["--catalogue", task.folder / "catalogue.jsonl", "--out", task.bundle(version)]
    data = task.folder / "train.jsonl"
    return cost_of("train", data, "--name=bench", "--in-process", *flags).seconds


def evaluate(task: Task, version: Version) -> float:
    """The call alone. The command also imports torch, which both versions must."""
    program = (
        "import pickrank, sys, time; evaluate = pickrank.evaluate; start = time.perf_counter();"
        "evaluate(*sys.argv[1:]); print(time.perf_counter() - start)"
    )
    command = [sys.executable, "-c", program, task.bundle(version), task.folder / "test.jsonl"]
    return float(subprocess.check_output(command))


@contextmanager
def caller(bundle: Path) -> Iterator[Callable[[Iterator[dict[str, Any]]], float]]:
    """Gives what ranks some requests in another process, and returns a call's milliseconds."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, HERE / "caller.py", bundle], **pipes) as process:

        def call(requests: Iterator[dict[str, Any]], calls: int = 60) -> float:
            print(json.dumps(list(islice(requests, calls))), file=process.stdin, flush=True)
            return 1000 * float(process.stdout.readline())

        yield call


def first_reply(task: Task, version: Version) -> float:
    start = time.perf_counter()
    with caller(task.bundle(version)) as call:
        call(task.requests("a new query"), 1)
        return time.perf_counter() - start


def in_python(figures: Figures, versions: Versions, task: Task) -> None:
    with ExitStack() as stack:
        calls = {}
        for side, version in versions.items():
            with version.chosen():
                calls[side] = stack.enter_context(caller(task.bundle(version)))
        for kind, target in {"ids": 3, "scores only": 5, "a new query": 2.5}.items():
            turns = {side: partial(call, task.requests(kind)) for side, call in calls.items()}
            compare(figures, f"{task.name}, Ranker.rank, {kind}, ms", in_turns(turns, 7), target)

        model = load_bundle(task.bundle(versions["now"]))
        hidden = model.manifest.shapes.hidden_dim
        sketch = numpy_ranking(len(task.items), model.dim, model.manifest.signal_dim, hidden)
        turns = {
            "sketch": lambda: 20 * best_seconds({"": lambda: [sketch() for _ in range(50)]}, 0)[""],
            "now": partial(calls["now"], task.requests("ids")),
        }
        costs = in_turns(turns, 7)
        figures.add(f"{task.name}, the NumPy sketch, ms", costs["sketch"])
        figures.add(f"{task.name}, Ranker.rank over the sketch", costs["now"] / costs["sketch"])
    seconds = each_version(versions, partial(first_reply, task), 3)
    compare(figures, f"{task.name}, import, load and first reply, s", seconds, 2)
    seconds = each_version(versions, partial(evaluate, task), 3)
    compare(figures, f"{task.name}, evaluate, s", seconds, 4)


def start_servers(figures: Figures, versions: Versions, task: Task, stack: ExitStack) -> Any:
    ways = {
        "release": (versions["release"],),
        "Ray Serve": (versions["now"],),
        "in process": (versions["now"], "--in-process"),
    }
    servers, costs = {}, {}
    for name, (version, *flags) in ways.items():
        start = time.perf_counter()
        with version.chosen():
            servers[name] = server = stack.enter_context(served(task.bundle(version), *flags))
        seconds = time.perf_counter() - start
        server.send(islice(task.bodies("texts"), 100))
        costs[name] = seconds, memory([server.process, *server.process.children(recursive=True)])
        figures.add(f"{name}: seconds until ready", costs[name][0])
        figures.add(f"{name}: GiB", costs[name][1])
    for what, ours, theirs in zip(
        ("time", "memory"), costs["in process"], costs["release"], strict=True
    ):
        figures.add(f"in process over the release: {what}", ours / theirs, at_most=1 / 3)
    return servers


def throughput(figures: Figures, servers: dict[str, Server], task: Task) -> None:
    targets = {"ids": {"Ray Serve": 2.5, "in process": 6}, "a new query": {"Ray Serve": 2.5}}
    for kind in ("ids", "a new query", "texts"):
        latencies: dict[str, list[float]] = {name: [] for name in servers}

        def rate(name: str, bodies: Iterator[bytes], noted: list[float]) -> float:
            noted += (traffic := servers[name].load(bodies, 3)).latencies
            return traffic.rate

        rates = in_turns({n: partial(rate, n, task.bodies(kind), latencies[n]) for n in servers}, 5)
        for name, seconds in latencies.items():
            figures.add(f"{kind}, {name}: requests a second", rates[name])
            for share in (50, 99):
                what = f"p{share} of {len(seconds):,}, ms"
                figures.add(f"{kind}, {name}: {what}", 1000 * np.percentile(seconds, share))
            if name != "release":
                target = targets.get(kind, {}).get(name)
                figures.add(
                    f"{kind}, {name} over the release", rates[name] / rates["release"], target
                )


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
    flags.add_argument("--only", choices=PARTS, nargs="+", default=PARTS, help="besides training")
    arguments = flags.parse_args()
    sets = {data.name: data for data in find_sets(arguments.data)}
    if missing := {"star-replies", "clinc150"} - sets.keys():
        raise SystemExit(f"the data has no folder named {missing.pop()}")
    replies, intents = Task.of(sets["star-replies"]), Task.of(sets["clinc150"], rows=3_000)
    versions = {"release": Version.of(RELEASE), "now": Version.of(None)}
    torch.set_num_threads(1)
    with Figures(arguments.json) as figures, ExitStack() as stack:
        for task, target in ((replies, 1), (intents, 3)):
            seconds = each_version(versions, partial(train, task), 1)
            compare(figures, f"{task.name}, train, s", seconds, target)
            if "python" in arguments.only:
                in_python(figures, versions, task)
        if {"servers", "fairness"} & {*arguments.only}:
            servers = start_servers(figures, versions, intents, stack)
        if "servers" in arguments.only:
            throughput(figures, servers, intents)
            beside_the_others(figures, servers["in process"], intents)
        for name in ("Ray Serve", "in process") if "fairness" in arguments.only else ():
            fairness(figures, name, servers[name], intents)
