"""Large made-up files, which show speed and memory."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from traffic import in_base64

QUERIES, LENGTH = 2_000, 10
# There is one user and one item for this many lists.
LISTS_PER_USER = 10
DIM = 32
TABLE_FEATURES = [f"f{number}" for number in range(8)]


def write_log(folder: Path, lists: int) -> tuple[Path, Path]:
    """Writes a shop's log and its catalogue. People like low prices, and each some brands.

    The vectors are given, since an encoder's fixed time for each item would flatter the ratio.
    """
    random, count = np.random.default_rng(0), lists // LISTS_PER_USER
    with (folder / "items.jsonl").open("w") as file:
        for number, vector in enumerate(random.normal(size=(count, DIM))):
            features = {"brand": f"b{number % 300}", "tags": [f"t{number % 41}", f"t{number % 97}"]}
            item = {"id": f"item-{number}", "embedding": in_base64(vector), "features": features}
            print(json.dumps(item), file=file)
    queries = [in_base64(vector) for vector in random.normal(size=(QUERIES, DIM))]
    draws = random.integers([QUERIES, count, count, 100], size=(lists, 4))
    steps = np.arange(LENGTH)
    shown = (draws[:, 2:3] + steps * (draws[:, 3:] + 1)) % count
    costs = (draws[:, 2:3] + steps * draws[:, :1]) % 5_000 / 100
    is_liked = shown % 10 == draws[:, 1:2] % 10
    picks = (2 * is_liked - costs / 15 + random.gumbel(size=costs.shape)).argmax(axis=1)
    with (folder / "log.jsonl").open("w") as file:
        for number, (query, user) in enumerate(draws[:, :2].tolist()):
            ids, prices = [f"item-{n}" for n in shown[number]], costs[number].tolist()
            record = {
                "group": f"user-{user}",
                "timestamp": 1_700_000_000 + number,
                "query": {"embedding": queries[query], "features": {"device": f"d{user % 3}"}},
                "candidates": [
                    {"id": id_, "features": {"price": price}}
                    for id_, price in zip(ids, prices, strict=True)
                ],
                "chosen": [ids[picks[number]]],
            }
            print(json.dumps(record), file=file)
    return folder / "log.jsonl", folder / "items.jsonl"


def write_letor(folder: Path, lists: int = 2_000, length: int = 50, width: int = 136) -> Path:
    """Writes lines with five grades, which depend on a dozen skewed features and on two pairs."""
    random = np.random.default_rng(0)
    normal = random.normal(size=(lists * length, width))
    merit = normal[:, :12].sum(axis=1) / 3 + (normal[:, 12:14] * normal[:, 14:16]).sum(axis=1) / 2
    grades = np.digitize(merit + random.normal(size=len(merit)), [0, 1.5, 2.8, 3.6])
    with (folder / "lists.txt").open("w") as file:
        for row, values in enumerate(np.exp(normal).round(3).tolist()):
            features = " ".join(f"{n}:{value}" for n, value in enumerate(values, 1))
            print(grades[row], f"qid:{row // length}", features, file=file)
    return folder / "lists.txt"


def write_table(folder: Path, rows: int) -> tuple[Path, Path]:
    """Writes a table with a row for each candidate, as CSV and as Parquet."""
    random, lists = np.random.default_rng(0), rows // LENGTH
    list_of, place = np.divmod(np.arange(rows), LENGTH)

    def drawn(below: int) -> np.ndarray:
        return random.integers(below, size=lists)[list_of]

    def named(prefix: str, numbers: np.ndarray) -> pl.Series:
        return prefix + pl.Series(numbers).cast(pl.String)

    times = pl.from_epoch(pl.Series(1_700_000_000 + 30 * list_of))
    table = pl.DataFrame(
        {
            "query_id": named("q", list_of),
            "group": named("u", drawn(lists // LISTS_PER_USER)),
            "timestamp": times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "query": named("some query ", drawn(QUERIES)),
            "candidate_id": named("i", (drawn(5_000) + 37 * place) % 5_000),
            "chosen": (place == drawn(LENGTH)).astype(int),
        }
        | {name: random.normal(size=rows).round(3) for name in TABLE_FEATURES}
    )
    table.write_csv(folder / "table.csv")
    table.write_parquet(folder / "table.parquet")
    return folder / "table.csv", folder / "table.parquet"
