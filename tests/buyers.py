"""A made-up table of who bought what and when. Each buyer keeps to one shelf of a large shop."""

import numpy as np
import pandas as pd

SHELVES, PER_SHELF = 20, 25
CATALOGUE = [
    {
        "id": f"s{shelf}-{place}",
        "embedding": np.random.default_rng([shelf, place]).normal(size=8).tolist(),
        "features": {"shelf": f"Shelf {shelf}", "price": place, "tags": ["sale"] * (place % 2)},
    }
    for shelf in range(SHELVES)
    for place in range(PER_SHELF)
]


def purchases(users=300, each=10, repeats=True, seed=0):
    """With `repeats` a buyer mostly returns to two favourites, and without it never to any item."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        shelf, places = random.integers(SHELVES), random.permutation(PER_SHELF)
        for turn, time in enumerate(np.sort(random.integers(0, 90 * 86_400, each))):
            is_again = repeats and random.random() < 0.7
            item = f"s{shelf}-{places[random.integers(2) if is_again else turn]}"
            if random.random() < 0.1:  # Anyone may buy anything, which no source can foresee.
                item = f"s{random.integers(SHELVES)}-{places[-1 - turn]}"
            rows.append((f"u{seed}-{user}", "hit" if turn == user % 20 else item, 1.7e9 + time))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


def ids(reply):
    return [result.id for result in reply.results]
