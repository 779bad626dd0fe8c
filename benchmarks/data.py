"""How `check` and `prepare` grow with the data, and what they add to the encoder's own time."""

import json
import os
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from commands import cost_of
from data_sets import EMBEDDER, DataSet, find_sets, new_folder
from figures import Figures, best_seconds, parser
from pickrank.cluster.embedding_pool import embed_on_pool
from pickrank.data.embedding import embed_lists
from pickrank.data.encoder_choice import choose_encoder
from pickrank.data.lists import Lists
from pickrank.data.readers.reader import Reader
from pickrank.encoders.cache import DiskCache
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.general import general_model
from traffic import in_base64

SIZES = 100_000, 1_000_000
QUERIES, LENGTH = 2_000, 10
# There is one user and one item for this many lists, so the large log has 100,000 of each.
LISTS_PER_USER = 10
DIM = 32
# What training does before its first step: histories, splits, and every signal's fit.
PLAN = """
import sys
from data_sets import EMBEDDER, new_folder
from pickrank.data.readers.reader import Reader
from pickrank.recipe import Recipe
from pickrank.training.pipeline import plan_training
dataset = Reader().dataset(sys.argv[1], new_folder())
plan = plan_training("large", dataset, Recipe(), None, EMBEDDER, new_folder())
assert {"fields", "counts", "history"} <= {signal.name for signal in plan.manifest.signals}
"""


def write_log(folder: Path, lists: int) -> list[object]:
    """Writes a shop's log and its catalogue, and returns them as a command's arguments.

    The vectors are given, since an encoder's fixed time for each item would flatter the ratio.
    """
    random, count = np.random.default_rng(0), lists // LISTS_PER_USER
    with (folder / "items.jsonl").open("w") as file:
        for number, vector in enumerate(random.normal(size=(count, DIM))):
            features = {"brand": f"b{number % 300}", "tags": [f"t{number % 41}", f"t{number % 97}"]}
            item = {"id": f"item-{number}", "embedding": in_base64(vector), "features": features}
            print(json.dumps(item), file=file)
    queries = [in_base64(vector) for vector in random.normal(size=(QUERIES, DIM))]
    draws = random.integers([QUERIES, count, count, 100, LENGTH], size=(lists, 5)).tolist()
    with (folder / "log.jsonl").open("w") as file:
        for number, (query, user, first, step, pick) in enumerate(draws):
            ids = [f"item-{(first + n * (step + 1)) % count}" for n in range(LENGTH)]
            prices = [(first + n * query) % 5_000 / 100 for n in range(LENGTH)]
            record = {
                "group": f"user-{user}",
                "timestamp": 1_700_000_000 + number,
                "query": {"embedding": queries[query], "features": {"device": f"d{user % 3}"}},
                "candidates": [
                    {"id": id_, "features": {"price": price}}
                    for id_, price in zip(ids, prices, strict=True)
                ],
                "chosen": [ids[pick]],
            }
            print(json.dumps(record), file=file)
    return [folder / "log.jsonl", "--catalogue", folder / "items.jsonl"]


def growth(figures: Figures) -> None:
    costs = defaultdict(list)
    for lists in SIZES:
        data, prepared = write_log(Path(new_folder().uri), lists), new_folder()
        costs["check"].append(cost_of("check", *data))
        costs["prepare"].append(cost_of("prepare", *data, "--out", prepared, "--in-process"))
        costs["histories and signals"].append(cost_of(prepared, program=("-c", PLAN)))
    for step, (small, large) in costs.items():
        figures.add(f"{step}: {SIZES[0]:,} lists, seconds", small.seconds)
        figures.add(f"{step}: {SIZES[1]:,} lists, seconds", large.seconds)
        figures.add(f"{step}: the second over the first", large.seconds / small.seconds, None, 12)
        figures.add(f"{step}: {SIZES[1]:,} lists, GiB", large.total_memory, at_most=3)


def embedding(figures: Figures, data: DataSet) -> None:
    dataset = data.dataset("test")
    lists, pin = Lists.joined(list(dataset)), choose_encoder(dataset, None)
    assert pin
    texts, model = list({*lists.queries.texts, *lists.items.texts}), general_model(pin, "cpu")

    def uncached() -> Embedder:
        return Embedder(DiskCache(Path(new_folder().uri, "cache")), EMBEDDER.models)

    def read_and_embed() -> None:
        embedder = uncached()
        for shard in Reader().shards(data.file("test") or ""):
            embed_lists(shard, pin, embedder)

    work = {"direct": lambda: model.encode(texts), "ours": read_and_embed}
    seconds = best_seconds(work, rounds=1)
    figures.add(f"{data.name}: the encoder alone, texts a second", len(texts) / seconds["direct"])
    ratio = seconds["direct"] / seconds["ours"]
    figures.add(f"{data.name}: reading, embedding and caching, over that", ratio, 0.9)
    start = time.perf_counter()
    embed_on_pool(uncached(), 1, False, dataset, pin)
    added = time.perf_counter() - start - seconds["direct"]
    figures.add(f"{data.name}: seconds that starting Ray and its actor adds", added)


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    os.environ["PICKRANK_HOME"] = str(new_folder())
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *sys.path[1:]])
    with Figures(arguments.json) as figures:
        embedding(figures, find_sets(arguments.data)[-1])
        growth(figures)
