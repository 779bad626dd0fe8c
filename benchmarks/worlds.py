"""Made-up worlds whose truth is known, for the promise, the intervals and exploration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from traffic import in_base64

Records = list[dict[str, Any]]
START = 1_770_000_000
_WEIGHTS = np.array([2.5, -2.0, 1.5])


def table(count: int, seed: int, features: int = 3, length: int = 5, noise: float = 0) -> Records:
    """Three features decide the pick, apart from a share `noise` of lists that is random."""
    random, records = np.random.default_rng([seed, 11]), []
    for _ in range(count):
        values = random.normal(size=(length, features)).round(3)
        pick = (values[:, :3] @ _WEIGHTS + random.gumbel(size=length)).argmax()
        pick = random.integers(length) if random.random() < noise else pick
        candidates = [{"features": {f"f{n}": x for n, x in enumerate(r)}} for r in values.tolist()]
        records.append({"candidates": candidates, "chosen": [str(pick)]})
    return records


def table_chances(records: Records, noise: float = 0) -> NDArray[np.float64]:
    """Returns (C,) each candidate's true chance."""
    values = np.array(
        [[list(c["features"].values())[:3] for c in r["candidates"]] for r in records]
    )
    return ((1 - noise) * softmax(values @ _WEIGHTS, axis=1) + noise / values.shape[1]).ravel()


def changed(records: Records, change: Any) -> Records:
    """Returns the lists with `change` applied to each candidate's features, and the same picks."""
    return [
        record
        | {"candidates": [c | {"features": change(c["features"])} for c in record["candidates"]]}
        for record in records
    ]


def habits(count: int, seed: int, users: int = 100) -> Records:
    """Each user mostly picks their favourite brand, which only their history shows."""
    random, favourites = np.random.default_rng([seed, 12]), np.arange(users) % 6
    records = []
    for number in range(count):
        user, shown = random.integers(users), random.choice(30, 5, replace=False)
        prices = random.normal(size=5).round(2)
        utility = 4 * (shown % 6 == favourites[user]) - 1.5 * prices + random.gumbel(size=5)
        candidates = [
            {"id": f"p{item}", "features": {"brand": f"b{item % 6}", "price": price}}
            for item, price in zip(shown, prices.tolist(), strict=True)
        ]
        chosen = [f"p{shown[utility.argmax()]}"]
        when = {"group": f"u{user}", "timestamp": START + 60 * number}
        records.append({"candidates": candidates, "chosen": chosen, **when})
    return records


class Routing:
    """Queries lie around their class's centre. A class's own vector is only roughly there."""

    def __init__(self, classes: int, spread: float, seed: int = 0, blur: float = 0.7) -> None:
        random = np.random.default_rng([seed, 13])
        self.centres, self._spread = random.normal(size=(classes, 24)), spread
        self.vectors = self.centres + blur * random.normal(size=self.centres.shape)

    def add_twins(self, count: int) -> None:
        """Adds classes that each lie near one of the first."""
        shifts = 0.5 * np.random.default_rng(1).normal(size=(count, 24))
        self.centres = np.vstack([self.centres, self.centres[:count] + shifts])
        self.vectors = np.vstack([self.vectors, self.vectors[:count] + shifts])

    def catalogue(self, count: int | None = None) -> Records:
        return [
            {"id": f"c{n}", "embedding": in_base64(v)} for n, v in enumerate(self.vectors[:count])
        ]

    def records(self, classes: NDArray[np.int64], seed: int) -> Records:
        noise = np.random.default_rng([seed, 14]).normal(size=(len(classes), 24))
        queries = self.centres[classes] + self._spread * noise
        return [
            {"query": {"embedding": in_base64(query)}, "chosen": [f"c{own}"]}
            for query, own in zip(queries, classes, strict=True)
        ]

    def drawn(self, count: int, seed: int, classes: int | None = None) -> Records:
        drawn = np.random.default_rng([seed, 15]).integers(classes or len(self.centres), size=count)
        return self.records(drawn, seed)


def with_six_swapped(records: Records) -> Records:
    """The first six classes are now each other's."""
    swapped = {f"c{n}": f"c{(n + 1) % 6}" for n in range(6)}
    return [r | {"chosen": [swapped.get(r["chosen"][0], r["chosen"][0])]} for r in records]


def dated(records: Records) -> Records:
    return [record | {"timestamp": START + 60 * n} for n, record in enumerate(records)]


class Appeals:
    """600 items, shown by Zipf's law. Each has an appeal that its features do not show."""

    def __init__(self, seed: int, width: float = 0.8) -> None:
        random = np.random.default_rng([seed, 16])
        self._features = random.normal(size=(600, 3)).round(3)
        self._utility = self._features @ _WEIGHTS / 3 + width * random.normal(size=600)
        self._shares = 1 / np.arange(1, 601) / (1 / np.arange(1, 601)).sum()

    def lists(
        self, count: int, seed: int
    ) -> tuple[Records, NDArray[np.int64], NDArray[np.float64]]:
        """Returns the records, and their (L, 5) items and true chances."""
        random, records = np.random.default_rng([seed, 17]), []
        shown = np.array([random.choice(600, 5, False, self._shares) for _ in range(count)])
        chances = softmax(self._utility[shown], axis=1)
        for items, own in zip(shown, chances, strict=True):
            candidates = [
                {
                    "id": f"i{item}",
                    "features": dict(zip("abc", self._features[item].tolist(), strict=True)),
                }
                for item in items
            ]
            records.append(
                {"candidates": candidates, "chosen": [f"i{random.choice(items, p=own)}"]}
            )
        return records, shown, chances
