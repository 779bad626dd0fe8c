"""An expert's whole LightGBM jobs on the large made-up files: reading, features and fitting."""

import base64
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
from sklearn.datasets import load_svmlight_file

SETTINGS = {"objective": "lambdarank", "metric": "ndcg", "eval_at": 10, "learning_rate": 0.1}


def fitted(table: pd.DataFrame, labels: np.ndarray, list_of: np.ndarray) -> lightgbm.Booster:
    """One setting, stopped early on a tenth of the lists."""

    def part(rows: np.ndarray) -> lightgbm.Dataset:
        lengths = np.unique(list_of[rows], return_counts=True)[1]
        return lightgbm.Dataset(table[rows], labels[rows], group=lengths)

    is_held_out, settings = list_of % 10 == 0, SETTINGS | {"num_threads": 1, "verbose": -1}
    stopping = lightgbm.early_stopping(30, verbose=False)
    return lightgbm.train(
        settings, part(~is_held_out), 1000, [part(is_held_out)], callbacks=[stopping]
    )


def on_letor(file: Path) -> lightgbm.Booster:
    features, labels, list_of = load_svmlight_file(str(file), query_id=True)
    return fitted(pd.DataFrame(features.toarray()), labels, list_of)


def on_log(log: Path, catalogue: Path) -> lightgbm.Booster:
    """Its columns are the cosine, the fields, and earlier picks of the item and of the brand."""
    lists, items = (pl.read_ndjson(file) for file in (log, catalogue))
    queries, vectors = (
        np.stack([np.frombuffer(base64.b64decode(each), "<f4") for each in column])
        for column in (lists["query"].struct["embedding"], items["embedding"])
    )
    items = items.with_row_index("item").unnest("features").select("id", "item", "brand")
    device = pl.col("query").struct["features"].struct["device"]
    rows = lists.with_row_index("list").with_columns(device, pl.col("chosen").list.first())
    rows = rows.drop("query").explode("candidates").unnest("candidates").unnest("features")
    rows = rows.join(items, "id", maintain_order="left")
    picked = (pl.col("id") == pl.col("chosen")).cast(pl.Int32)

    def earlier(amount: pl.Expr, *keys: str) -> pl.Expr:
        in_list = amount.cum_sum().over("list", *keys)
        return amount.cum_sum().over(*keys) - in_list

    rows = rows.with_columns(picked=picked, one=pl.col("id").is_not_null().cast(pl.Int32))
    table = rows.select(
        "price",
        pl.col("brand", "device").cast(pl.Categorical),
        gap=pl.col("price") - pl.col("price").mean().over("list"),
        rank=pl.col("price").rank().over("list"),
        rate=(earlier(pl.col("picked"), "item") + 1) / (earlier(pl.col("one"), "item") + 10),
        own_picks=earlier(pl.col("picked"), "group", "item"),
        own_brand=earlier(pl.col("picked"), "group", "brand"),
    ).to_pandas()
    table["cosine"] = np.vecdot(queries[rows["list"]], vectors[rows["item"]])
    return fitted(table, rows["picked"].to_numpy(), rows["list"].to_numpy())
