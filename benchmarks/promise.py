"""Whether a promised precision holds where it is hardest to keep, on made-up data."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

import worlds
from data_sets import EMBEDDER, fit, new_folder
from figures import Figures, parser
from pickrank.data.embedding import embed_lists
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.ingest.reader import Reader
from pickrank.model.decisions import least_sureness
from pickrank.model.item_changes import with_items
from pickrank.model.model import Model

# A case's name, the precision that it asks for, and the model with its traffic.
Case = tuple[str, float, Model, Lists]

TEST_LISTS, KEPT = 5_000, 17 / 20
# The least share answered, over that of the best threshold in hindsight.
SHARES = {"5,000 clean lists": 0.9, "400 lists with 60 features": 0.5}
# The adapters move no decision.
QUICK = {"adapter_epochs": 0}


def read(records: worlds.Records, model: Model | None = None) -> Lists:
    dataset = Reader(catalogue=model and model.catalogue).dataset(records, new_folder())
    lists = Lists.joined(list(model.histories_for(dataset, new_folder()) if model else dataset))
    return embed_lists(lists, None, EMBEDDER)


def table(length: int = 5, features: int = 3, noise: float = 0, change: Any = dict) -> Lists:
    """Its labels are the true chances, so that its own luck counts for no seed."""
    records = worlds.table(15_000 // length, 99, features, length, noise)
    return read(worlds.changed(records, change)).with_columns(
        labels=worlds.table_chances(records, noise)
    )


@cache
def table_traffic() -> dict[str, Lists]:
    changes = {
        "5,000 clean lists": dict,
        "two of three features left out": lambda own: {"f0": own["f0"]},
        "one feature NaN": lambda own: own | {"f0": float("nan")},
        "one feature 100 times as large": lambda own: own | {"f1": own["f1"] * 100},
        "one feature 100 times as small": lambda own: own | {"f1": own["f1"] / 100},
        "100 added to every feature": lambda own: {name: x + 100 for name, x in own.items()},
    }
    traffic = {name: table(change=change) for name, change in changes.items()}
    return traffic | {f"{n} candidates, trained on 5": table(length=n) for n in (6, 7, 100)}


other_table = cache(table)


def tables(seed: int) -> Iterator[Case]:
    clean = fit(worlds.table(5_000, seed), **QUICK)
    for name, lists in table_traffic().items():
        yield name, 0.9, clean, lists
    noisy = fit(worlds.table(1_500, 100 + seed, noise=0.35), clean, **QUICK)
    for precision in (0.9, 0.65):
        yield f"continued on 35% noise, at {precision}", precision, noisy, other_table(noise=0.35)


def wide(seed: int) -> Iterator[Case]:
    model = fit(worlds.table(400, seed, features=60), **QUICK)
    yield "400 lists with 60 features", 0.9, model, other_table(features=60)


def users(seed: int) -> Iterator[Case]:
    model, visits = fit(worlds.habits(3_000, seed), **QUICK), worlds.habits(3_000, 99)
    yield "users with their histories", 0.8, model, read(visits, model)
    yield "known users with no history", 0.8, model, read(visits)
    earlier = {visit["group"]: visit["chosen"] for visit in worlds.habits(3_000, 98)}
    recent = [visit | {"history": earlier[visit["group"]]} for visit in visits]
    yield "users with a history of one pick", 0.8, model, read(recent)


def classes(seed: int) -> Iterator[Case]:
    world = worlds.Routing(20, spread=1.3)
    model = fit(world.drawn(2_000, seed), catalogue=world.catalogue(), **QUICK)
    yield "20 classes", 0.95, model, read(world.drawn(TEST_LISTS, 99), model)
    log = world.drawn(3_000, seed)
    log = worlds.dated(log[:2_100] + worlds.with_six_swapped(log[2_100:]))
    drifted = fit(log, catalogue=world.catalogue(), **QUICK)
    newest = read(worlds.with_six_swapped(world.drawn(TEST_LISTS, 99)), drifted)
    yield "6 of 20 classes change in the newest 30%", 0.8, drifted, newest
    world.add_twins(10)
    model = with_items(model, Reader({"catalogue": world.catalogue()}).catalogue)
    yield "10 new items like the 20 old", 0.95, model, read(world.drawn(TEST_LISTS, 99), model)


def outcome(model: Model, lists: EmbeddedLists, target: float) -> tuple[float, float, float]:
    """The precision reached, the share answered, and the most that any threshold would answer."""
    batch = model.featurise(lists)
    ranking = model.within_scope(model.rank(batch), lists, batch)
    right = lists.labels[ranking.firsts]
    answered = ranking.sureness >= least_sureness(model, target)[ranking.kinds]
    counts = np.arange(1, len(right) + 1)
    hindsight = counts[right[np.argsort(-ranking.confidence)].cumsum() >= target * counts]
    precision = right[answered].mean() if answered.any() else np.nan
    return precision, answered.mean(), hindsight.max(initial=0) / len(right)


def measure(figures: Figures, cases: Callable[[int], Iterator[Case]], seeds: int) -> None:
    outcomes = defaultdict(list)
    for seed in range(seeds):
        for name, target, model, lists in cases(seed):
            outcomes[name, target].append(outcome(model, model.embed(lists), target))
    for (name, target), rows in outcomes.items():
        precision, answered, hindsight = np.array(rows).T
        figures.add(
            f"{name}: seeds that reach {target}, or answer nothing",
            np.mean(~(precision < target)),
            KEPT,
        )
        figures.add(f"{name}: precision", np.nanmean(precision) if answered.any() else None)
        figures.add(f"{name}: share answered", answered.mean())
        if answered.any() or name in SHARES:
            ratio = answered.mean() / hindsight.mean()
            figures.add(
                f"{name}: that, over hindsight's {hindsight.mean():.2f}", ratio, SHARES.get(name)
            )


if __name__ == "__main__":
    groups = {each.__name__: each for each in (tables, wide, users, classes)}
    flags = parser(__doc__)
    flags.add_argument("--seeds", type=int, default=20)
    flags.add_argument("--only", choices=groups, nargs="+", default=groups)
    arguments = flags.parse_args()
    logging.disable(logging.WARNING)
    with Figures(arguments.json) as figures:
        for group in arguments.only:
            measure(figures, groups[group], arguments.seeds)
