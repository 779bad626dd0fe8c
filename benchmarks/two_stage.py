"""What an expert would build on a table of purchases: five sources, and LambdaMART over them."""

from collections.abc import Callable
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

COLUMNS = {"group": "CustomerID", "chosen": "StockCode", "timestamp": "InvoiceDate"}
COLUMNS |= {"text": "Description", "value": "Quantity"}
DEPTH, RIDGE, DECAY, HALF_LIFE_DAYS, TRAINING_DAYS = 60, 300, 0.9, 14, 30


def purchases(file: Path) -> pd.DataFrame:
    rows = pd.read_csv(file, dtype={"StockCode": str}, parse_dates=["InvoiceDate"])
    rows = rows[rows.CustomerID.notna() & (rows.Quantity > 0)].sort_values(
        "InvoiceDate", kind="stable"
    )
    return pd.DataFrame({"user": rows.CustomerID, "item": rows.StockCode, "time": rows.InvoiceDate})


def two_stage(file: Path) -> Callable[[pd.Index], list[list[str]]]:
    """Reads and fits all, and returns what gives users their best ten."""
    rows = purchases(file)
    (rows["u"], users), (rows["i"], items) = pd.factorize(rows.user), pd.factorize(rows["item"])

    def sources(past: pd.DataFrame) -> Callable[[int], tuple[np.ndarray, np.ndarray]]:
        cells, shape = (past.u, past.i), (len(users), len(items))
        back = past.groupby("u").time.rank(method="dense", ascending=False) - 1
        own = csr_array((DECAY ** back.to_numpy(np.float32), cells), shape)
        bought = (own > 0).astype(np.float32)
        inverse = np.linalg.inv(
            (bought.T @ bought).toarray() + RIDGE * np.eye(len(items), dtype=np.float32)
        )
        ease = np.eye(len(items), dtype=np.float32) - inverse / inverse.diagonal()
        days = (past.time.max() - past.time).dt.total_seconds() / 86_400
        popular = [
            np.bincount(past.i, each, len(items)) for each in (None, 0.5 ** (days / HALF_LIFE_DAYS))
        ]
        personal = [bought @ ease, own @ ease, own.toarray()]

        def of_user(user: int) -> tuple[np.ndarray, np.ndarray]:
            columns = np.array(
                [*(p / p.sum() for p in popular), *(each[user] for each in personal)]
            )
            found = np.unique(np.argpartition(columns, -DEPTH, axis=1)[:, -DEPTH:])
            return found, np.vstack([columns, columns[-1] > 0])[:, found].T

        return of_user

    is_past = rows.time < rows.time.max() - pd.Timedelta(days=TRAINING_DAYS)
    earlier, later = sources(rows[is_past]), rows[~is_past & rows.u.isin(rows.u[is_past])]
    picks = later[later.time == later.groupby("u").time.transform("min")].groupby("u").i.agg(list)
    found, columns = zip(*map(earlier, picks.index), strict=True)
    labels = np.concatenate(list(map(np.isin, found, picks)))
    ranker = lightgbm.LGBMRanker(n_estimators=200, learning_rate=0.03, num_leaves=15, verbose=-1)
    ranker.fit(np.vstack(columns), labels, group=list(map(len, found)))
    now = sources(rows)

    def rank(wanted: pd.Index) -> list[list[str]]:
        each = map(now, users.get_indexer(wanted))
        return [list(items[own[np.argsort(-ranker.booster_.predict(x))[:10]]]) for own, x in each]

    return rank
