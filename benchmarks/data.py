"""How fast files are read, how that grows, and what is added to the encoder's own time.

Reading is timed in CPU seconds, so a reader gains nothing from more threads.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow.json

from commands import cost_of
from data_sets import EMBEDDER, DataSet, find_sets, new_folder
from figures import Figures, best_seconds, parser
from large_logs import TABLE_FEATURES, write_log, write_table
from pickrank.data.embedding import embed_lists
from pickrank.data.encoder_choice import choose_encoder
from pickrank.data.lists import Lists
from pickrank.encoders.cache import DiskCache
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.general import general_model
from pickrank.ingest.options import Reading
from pickrank.ingest.reader import Reader

ROWS = 1_000_000


def to_lists(file: Path, reading: Reading) -> Callable[[], int]:
    return lambda: sum(map(len, Reader(reading).shards(file)))


def tables(figures: Figures) -> None:
    (csv, parquet), (small, _) = (write_table(Path(new_folder().uri), ROWS // n) for n in (1, 10))
    reading: Reading = {"features": TABLE_FEATURES}
    work = {
        "pandas": lambda: pd.read_csv(csv),
        "CSV": to_lists(csv, reading),
        "Parquet": to_lists(parquet, reading),
        "small": to_lists(small, reading),
    }
    seconds = best_seconds(work, rounds=2, clock=time.process_time)
    figures.add(f"a table of {ROWS:,} rows: pandas.read_csv, seconds", seconds["pandas"])
    for kind in ("CSV", "Parquet"):
        figures.add(f"{kind} to lists, over that", seconds[kind] / seconds["pandas"], at_most=5)
    flags = [word for name in TABLE_FEATURES for word in ("--feature", name)]
    ratio = cost_of("check", csv, *flags).cpu_seconds / seconds["pandas"]
    figures.add("the whole check command, over that", ratio, at_most=25)
    figures.add(
        "CSV to lists, over a tenth of the rows", seconds["CSV"] / seconds["small"], None, 12
    )


def json_lines(figures: Figures) -> None:
    log, items = write_log(Path(new_folder().uri), ROWS // 10)
    work = {
        "Arrow": lambda: pyarrow.json.read_json(log),
        "ours": to_lists(log, {"catalogue": items}),
    }
    seconds = best_seconds(work, rounds=1, clock=time.process_time)
    ratio = seconds["ours"] / seconds["Arrow"]
    figures.add("JSON lines to lists, over Arrow's JSON reader", ratio, at_most=8)


def preparing(figures: Figures, lists: int) -> None:
    costs = []
    for count in (lists // 10, lists):
        log, items = write_log(Path(new_folder().uri), count)
        flags = "--catalogue", items, "--out", new_folder(), "--in-process"
        costs.append(cost_of("prepare", log, *flags))
    small, large = costs
    figures.add(f"prepare, {lists:,} lists: seconds", large.cpu_seconds)
    figures.add("over a tenth of the lists", large.cpu_seconds / small.cpu_seconds, at_most=12)
    figures.add("its memory, GiB", large.total_memory, at_most=3)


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


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--long", action="store_true", help="prepare a million lists")
    arguments = flags.parse_args()
    os.environ["PICKRANK_HOME"] = str(new_folder())
    with Figures(arguments.json) as figures:
        tables(figures)
        json_lines(figures)
        preparing(figures, 1_000_000 if arguments.long else 100_000)
        embedding(figures, find_sets(arguments.data)[-1])
