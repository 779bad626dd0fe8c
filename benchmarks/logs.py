"""Made-up logs that are as awkward as real ones: queries recur, tastes drift, clicks are biased.

The tests use them too.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Record = dict[str, Any]

DIM = 16
_DAY_SECONDS = 86_400
_FIRST_DAY = 1.7e9


def _record(query: NDArray[Any], items: NDArray[Any], shown: NDArray[Any], picked: int) -> Record:
    candidates = [{"id": f"i{item}", "embedding": items[item].tolist()} for item in shown]
    return {"query": query.tolist(), "candidates": candidates, "chosen": [f"i{picked}"]}


def drifting_day(day: int, count: int, drift: float = 0.4, seed: int = 0) -> list[Record]:
    """One day's picks. Each day, a share `drift` of the variance in the items' appeal is new."""
    world = np.random.default_rng(0)
    items, appeal = world.normal(size=(40, DIM)).round(3), world.normal(size=40)
    for _ in range(day):
        appeal = (1 - drift) ** 0.5 * appeal + drift**0.5 * world.normal(size=len(items))
    random, records = np.random.default_rng([seed, day, 1]), []
    for number in range(count):
        query = random.normal(size=DIM).round(3)
        shown = random.choice(len(items), 8, replace=False)
        utility = items[shown] @ query / 4 + 2 * appeal[shown] + random.gumbel(size=len(shown))
        moment = _FIRST_DAY + (day + number / count) * _DAY_SECONDS
        records.append(
            _record(query, items, shown, shown[utility.argmax()]) | {"timestamp": moment}
        )
    return records


def search_log(
    count: int, queries: int = 80, seed: int = 0, shuffle: float = 0, position_bias: float = 0
) -> list[Record]:
    """Searches by Zipf's law, with no users and no times. Each query has its own 8 results.

    Their appeal has little to do with the vectors, so only that query's own picks can teach it.
    They are shown by a ranker that half knows it, with `shuffle` as the noise in each list's order.
    """
    world = np.random.default_rng(0)
    texts, items = (world.normal(size=(size, DIM)).round(3) for size in (queries, 200))
    results = np.array([world.choice(len(items), 8, replace=False) for _ in texts])
    appeal = 2 * world.normal(size=results.shape)
    ranker = appeal + 2 * world.normal(size=results.shape)
    popularity = 1 / np.arange(1, queries + 1)
    log_seen = -position_bias * np.log(np.arange(1, 9))
    random, records = np.random.default_rng([seed, 2]), []
    for query in random.choice(queries, count, p=popularity / popularity.sum()):
        order = np.argsort(-ranker[query] + shuffle * random.normal(size=8))
        shown = results[query, order]
        utility = appeal[query, order] + log_seen + random.gumbel(size=8)
        records.append(_record(texts[query], items, shown, shown[utility.argmax()]))
    return records


def explored_log(
    count: int, position_bias: float, explore: float = 0.3, top_n: int = 6, seed: int = 0
) -> list[Record]:
    """Impressions of a good ranker that moves a drawn candidate to the front, as `explore` does.

    A person wants one of 6 candidates, and clicks it if they look at its position.
    """
    random, records = np.random.default_rng([seed, 3]), []
    items = np.random.default_rng(0).normal(size=(6, DIM)).round(3)
    for _ in range(count):
        probabilities = np.sort(random.dirichlet(np.ones(6)))[::-1]
        propensities = explore * probabilities + (1 - explore) * (np.arange(6) == 0)
        drawn, wanted = random.choice(6, p=propensities), random.choice(6, p=probabilities)
        order = np.append(drawn, np.delete(np.arange(6), drawn))
        record = _record(random.normal(size=DIM).round(3), items, order[:top_n], wanted)
        for candidate, item in zip(record["candidates"], order, strict=False):
            candidate["propensity"] = propensities[item]
        position = order.tolist().index(wanted) + 1
        is_seen = position <= top_n and random.random() < position**-position_bias
        records.append(record if is_seen else record | {"chosen": []})
    return records
