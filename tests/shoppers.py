"""A made-up shop log in which features, a user's habit and popularity decide the picks.

Queries recur, one user dominates, some values are missing, and nothing has a text or a vector.
"""

import numpy as np

BRANDS = ["acme", "bolt", "core", "dune"]
_WORLD = np.random.default_rng(0)
_APPEAL = _WORLD.normal(size=24)
CATALOGUE = [
    {"id": f"p{n}", "features": {"brand": BRANDS[n % 4], "tags": ["new"] * (n % 3 == 0)}}
    for n in range(len(_APPEAL))
]
_FAVOURITE_BRANDS = _WORLD.integers(4, size=60)
START = 1_770_000_000


def records(count, seed=0, start=START):
    """Each user has a favourite brand, and those on a phone mind the price more."""
    random, made = np.random.default_rng([seed, 3]), []
    for number in range(count):
        user = 0 if random.random() < 0.08 else int(random.integers(len(_FAVOURITE_BRANDS)))
        device = ["phone", "desk"][random.integers(2)]
        shown = random.choice(len(CATALOGUE), 4, replace=False)
        prices = random.lognormal(3, 0.4, size=4).round(2)
        utility = _APPEAL[shown] + 3 * (shown % 4 == _FAVOURITE_BRANDS[user])
        utility -= np.log(prices) * (4 if device == "phone" else 2)
        candidates = [
            {"id": f"p{item}", "features": {"price": price if random.random() > 0.05 else None}}
            for item, price in zip(shown, prices.tolist(), strict=True)
        ]
        made.append(
            {
                "group": f"u{user}",
                "timestamp": start + 60 * (number // 2),
                "query": {"features": {"device": device}},
                "candidates": candidates,
                "chosen": [f"p{shown[(utility + random.gumbel(size=4)).argmax()]}"],
            }
        )
    return made


def of_brand(brand):
    return [item["id"] for item in CATALOGUE if item["features"]["brand"] == brand]


def request(*ids, **more):
    candidates = [{"id": id_, "features": {"price": 20}} for id_ in ids]
    return {"query": {"features": {"device": "desk"}}, "candidates": candidates, **more}


def scores(reply):
    return {result["id"]: result["score"] for result in reply["results"]}
