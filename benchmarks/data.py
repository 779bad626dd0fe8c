"""How `check` and `prepare` grow with the data, and what they add to the encoder's own time."""

import json
import os
import time
from pathlib import Path

import numpy as np

from commands import cost_of
from data_sets import EMBEDDER, DataSet, find_sets, new_folder
from figures import Figures, best_seconds, parser
from pickrank.data.embedding import choose_encoder, embed_lists
from pickrank.data.lists import Lists
from pickrank.data.readers.reader import Reader
from pickrank.encoders.cache import DiskCache
from pickrank.encoders.embedder import Embedder
from pickrank.workflows.prepare import embed_on_pool

SIZES = 100_000, 1_000_000
ITEMS, QUERIES, LENGTH = 2_000, 2_000, 10


def write_log(path: Path, lists: int) -> None:
    random = np.random.default_rng(0)
    with path.open("w") as file:
        for number, (query, first, step, pick) in enumerate(
            random.integers([QUERIES, ITEMS, 100, LENGTH], size=(lists, 4)).tolist()
        ):
            ids = [f"item-{(first + n * (step + 1)) % ITEMS}" for n in range(LENGTH)]
            record = {"query_id": f"q{number}", "query": f"question {query}", "chosen": [ids[pick]]}
            print(json.dumps(record | {"candidates": [{"id": id_} for id_ in ids]}), file=file)


def growth(figures: Figures) -> None:
    folder = Path(new_folder().uri)
    items = [f"item-{n},product number {n}" for n in range(ITEMS)]
    (folder / "items.csv").write_text("\n".join(["id,text", *items]))

    def arguments(command: str, lists: int) -> list[object]:
        out = ["--out", new_folder()] if command == "prepare" else []
        return [command, folder / f"{lists}.jsonl", "--catalogue", folder / "items.csv", *out]

    for lists in (20_000, *SIZES):
        write_log(folder / f"{lists}.jsonl", lists)
    # This fills the cache, or the encoder's fixed time would flatter the ratio.
    cost_of(*arguments("prepare", 20_000), "--in-process")
    for command in ("check", "prepare"):
        small, large = (cost_of(*arguments(command, lists)) for lists in SIZES)
        figures.add(f"{command}: {SIZES[0]:,} lists, seconds", small.seconds)
        figures.add(f"{command}: {SIZES[1]:,} lists, seconds", large.seconds)
        figures.add(
            f"{command}: the second over the first", large.seconds / small.seconds, None, 12
        )
        figures.add(f"{command}: {SIZES[1]:,} lists, GiB", large.total_memory, at_most=3)


def embedding(figures: Figures, data: DataSet) -> None:
    dataset = data.dataset("test")
    lists, pin = Lists.joined(list(dataset)), choose_encoder(dataset, None)
    assert pin
    texts, model = list({*lists.queries.texts, *lists.items.texts}), EMBEDDER.models.load(pin)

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
    embed_on_pool(dataset, pin, uncached(), workers=1, gpu=False)
    added = time.perf_counter() - start - seconds["direct"]
    figures.add(f"{data.name}: seconds that starting Ray and its actor adds", added)


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    os.environ["PICKRANK_HOME"] = str(new_folder())
    with Figures(arguments.json) as figures:
        embedding(figures, find_sets(arguments.data)[-1])
        growth(figures)
