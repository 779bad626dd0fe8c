"""What the Monte-Carlo draws are for: true intervals, and exploration that finds new items."""

import logging
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import worlds
from data_sets import find_sets, fit, new_folder
from figures import Figures, parser
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.evaluation.ranking_metrics import ranking_metrics
from pickrank.ingest.reader import Reader
from pickrank.model.item_changes import with_items
from pickrank.model.model import Model
from pickrank.model.ranking import Ranking
from pickrank.schema.requests import SCORES_ONLY, RankOptions

# Chooses each list's first result, given the ranking and how often each candidate was shown first.
Policy = Callable[[Ranking, NDArray[np.float64], np.random.Generator], NDArray[np.int64]]

RARE_SHOWINGS = 5
NO_FLOOR = "a softmax draw and no floor, as in release 0.1"
OLD_CLASSES, NEW_CLASSES, FIRST_LISTS, ROUNDS, REQUESTS, EXPLORE = 30, 6, 600, 4, 400, 0.2


def read(records: worlds.Records, model: Model) -> EmbeddedLists:
    dataset = Reader(catalogue=model.catalogue).dataset(records, new_folder())
    return model.embed(Lists.joined(list(dataset)))


def intervals(figures: Figures, lists: int, seeds: int) -> None:
    held, rare, widths = [], [], []
    for seed in range(seeds):
        world = worlds.Appeals(seed)
        (records, trained_on, _), (test, shown, truth) = (
            world.lists(lists, 0),
            world.lists(1_000, 1),
        )
        model = fit(records)
        ranking = model.rank(model.featurise(read(test, model)), for_reply=True)
        low, high = ranking.probability_intervals.T
        held.append((low <= truth.ravel()) & (truth.ravel() <= high))
        rare.append(np.bincount(trained_on.ravel(), minlength=600)[shown.ravel()] < RARE_SHOWINGS)
        widths.append(high - low)
    name = f"{lists:,} lists: the 90% interval holds the true chance"
    figures.add(name, np.mean(held), 0.83, 0.96)
    figures.add(
        f"{name}, under {RARE_SHOWINGS} showings", np.array(held)[np.array(rare)].mean(), 0.75
    )
    figures.add(f"{lists:,} lists: its mean width", np.mean(widths))


def rare_categories(figures: Figures, rows: list[dict[str, str]], seeds: int) -> None:
    """Of 30 categories, 5 have two rows to train on, and the others 22."""
    top1 = []
    for seed in range(seeds):
        names = np.random.default_rng(seed).permutation(
            sorted({r["category"] for r in rows} - {""})
        )
        own = [[row for row in rows if row["category"] == name] for name in names[:30]]
        model = fit([row for n, each in enumerate(own) for row in each[: 2 if n < 5 else 22]])
        test = read([row for each in own for row in each[22:]], model)
        ranking = model.rank(model.featurise(test), SCORES_ONLY)
        is_rare = np.isin(test.ids[test.picked], names[:5])
        for scores in (ranking.scores, ranking.base_logits):
            right = ranking_metrics(scores, test.labels, test.list_of)["top1"]
            top1.append([right[is_rare].mean(), right[~is_rare].mean()])
    ours, base = np.mean(top1[::2], axis=0), np.mean(top1[1::2], axis=0)
    figures.add("categories with two rows: top-1 of the untrained base", base[0])
    figures.add("categories with two rows: top-1", ours[0], base[0] - 0.03)
    figures.add("the others: top-1 of the untrained base", base[1])
    figures.add("the others: top-1", ours[1])


def greedy(ranking: Ranking, *_: object) -> NDArray[np.int64]:
    return ranking.firsts


def thompson(ranking: Ranking, *_: object) -> NDArray[np.int64]:
    return np.array([ranking.as_shown(row)[0] for row in range(len(ranking))])


def by_softmax(ranking: Ranking, _: object, random: np.random.Generator) -> NDArray[np.int64]:
    noisy = np.log(ranking.probabilities.clip(1e-300)) + random.gumbel(size=len(ranking.scores))
    drawn = ranking.starts + noisy.reshape(len(ranking), -1).argmax(axis=1)
    return np.where(random.random(len(ranking)) < EXPLORE, drawn, ranking.firsts)


def by_count(ranking: Ranking, shown: NDArray[np.float64], _: object) -> NDArray[np.int64]:
    """Every request adds a bonus to the log-odds, which falls with the item's showings."""
    logs = np.log(ranking.probabilities.clip(1e-300)).reshape(len(ranking), -1)
    return ranking.starts + (logs + 3 / np.sqrt(1 + shown)).argmax(axis=1)


def learn_while_serving(policy: Policy, has_floor: bool, seed: int) -> list[float]:
    """Only the first result is judged. Returns top-1 meanwhile, at the end, and on new classes."""
    world = worlds.Routing(OLD_CLASSES + NEW_CLASSES, spread=1.3, seed=seed, blur=1.5)
    known, random, right = (
        world.drawn(FIRST_LISTS, seed, OLD_CLASSES),
        np.random.default_rng(seed),
        [],
    )
    model = fit(known, catalogue=world.catalogue(OLD_CLASSES), adapter_epochs=1)
    model = with_items(model, Reader({"catalogue": world.catalogue()}).catalogue)
    shown = np.repeat([FIRST_LISTS / OLD_CLASSES, 0], [OLD_CLASSES, NEW_CLASSES])
    for day in range(ROUNDS):
        records = world.drawn(REQUESTS, 100 * (1 + day) + seed)
        model = model if has_floor else model.with_manifest(floor=None)
        lists, options = read(records, model), RankOptions(explore=EXPLORE)
        ranking = model.rank(model.featurise(lists), options, for_reply=policy is thompson)
        firsts = policy(ranking, shown, random)
        shown = shown + np.bincount(firsts - lists.starts, minlength=len(shown))
        right.append(lists.picked[firsts])
        known += [record for record, is_right in zip(records, right[-1], strict=True) if is_right]
        model = fit(known, model, catalogue=world.catalogue(), adapter_epochs=0)
    test = read(world.drawn(3_000, 99), model)
    is_right = test.picked[model.rank(model.featurise(test), SCORES_ONLY).firsts]
    is_new = test.positions[test.picked] >= OLD_CLASSES
    return [np.mean(right), is_right.mean(), is_right[is_new].mean()]


def exploration(figures: Figures, seeds: int) -> None:
    policies = {"not exploring": greedy, "a softmax draw": by_softmax, NO_FLOOR: by_softmax}
    policies |= {"a bonus by count": by_count, "explore": thompson}
    means = {}
    for name, policy in policies.items():
        means[name] = np.mean(
            [learn_while_serving(policy, name != NO_FLOOR, seed) for seed in range(seeds)], axis=0
        )
        for what, value in zip(
            ("meanwhile", "at the end", "on new items"), means[name], strict=True
        ):
            figures.add(f"{name}: top-1 {what}", value)
    ours = means["explore"]
    figures.add("explore less not exploring, meanwhile", ours[0] - means["not exploring"][0], -0.01)
    figures.add("explore less release 0.1's, on new items", ours[2] - means[NO_FLOOR][2], 0.1)


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--seeds", type=int, default=3)
    parts = "intervals", "rare", "exploration"
    flags.add_argument("--only", choices=parts, nargs="+", default=parts)
    arguments = flags.parse_args()
    logging.disable(logging.WARNING)
    with Figures(arguments.json) as figures:
        for lists in (500, 5_000) if "intervals" in arguments.only else ():
            intervals(figures, lists, arguments.seeds)
        if "rare" in arguments.only:
            sets = find_sets(arguments.data)
            intents = next((each for each in sets if each.name == "clinc150"), sets[0])
            rare_categories(figures, intents.as_labels("train"), arguments.seeds)
        if "exploration" in arguments.only:
            exploration(figures, arguments.seeds)
