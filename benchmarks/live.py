"""A model that is live: its counts, the verdict on a challenger, the review, and their cost."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count, cycle, takewhile
from typing import Any

import numpy as np
from pydantic_core import to_json

from data_sets import DataSet, find_sets, fit, new_folder
from figures import Figures, in_turns, parser
from pickrank.data.columns import objects
from pickrank.data.hashing import id_hashes
from pickrank.evaluation.trial import Users, compared
from pickrank.feedback.events import Occasion, add_occasions
from pickrank.feedback.live_items import change_items
from pickrank.feedback.store import FeedbackStore
from pickrank.ingest.formats.review_file import COLUMNS, PICKED_AT_RANDOM, SELECTED
from pickrank.model.model import Model
from pickrank.ranker import Ranker
from pickrank.settings import Limits
from pickrank.signals.pick_table import Picks
from pickrank.stored.bundle import save_bundle
from pickrank.workflows.review import choose, margins_of
from traffic import Server, served

PARTS = "counts", "compare", "review", "servers"
Record = dict[str, Any]

ITEMS, DIM, PICKS_AN_HOUR, START = 400, 16, 60, 1.7e9
TRAINED_HOURS, CHECKED_HOURS = 7 * 24, (12, 24, 36, 48)
FIRST_LABELS, ROUND, MOST_LABELS, RANDOM_LABELS = 400, 300, 1_600, 2_000


class Trends:
    """A shop in which half of the variance in the items' appeal is new after two days."""

    def __init__(self, has_lists: bool) -> None:
        self._random, self._has_lists = np.random.default_rng(0), has_lists
        vectors, steady, trend = (self._random.normal(size=s) for s in ((ITEMS, DIM), ITEMS, ITEMS))
        self.catalogue = [{"id": f"i{n}", "embedding": each} for n, each in enumerate(vectors)]
        self._appeals, kept = [], 0.5 ** (1 / 96)
        for _ in range(TRAINED_HOURS + CHECKED_HOURS[-1] + 1):
            trend = kept * trend + np.sqrt(1 - kept**2) * self._random.normal(size=ITEMS)
            self._appeals.append(0.7 * steady + 1.3 * trend)

    def hour(self, hour: int, size: int = PICKS_AN_HOUR) -> Iterator[Record]:
        for time in np.sort(self._random.random(size)):
            shown = self._random.permutation(ITEMS)[: 10 if self._has_lists else None]
            pick = shown[
                (self._appeals[hour][shown] + self._random.gumbel(size=len(shown))).argmax()
            ]
            record = {"group": f"u{self._random.integers(5_000)}", "chosen": f"i{pick}"}
            record |= {"timestamp": START + 3_600 * (hour + time)}
            if self._has_lists:
                record |= {"candidates": [{"id": f"i{n}"} for n in shown], "chosen": [f"i{pick}"]}
            yield record


def picks_of(records: list[Record]) -> Picks:
    shown = ([each["id"] for each in record.get("candidates", ())] for record in records)
    return Picks(
        id_hashes(record["group"] for record in records),
        id_hashes(map(pick_of, records)),
        np.array([record["timestamp"] for record in records]),
        objects(map(id_hashes, shown)),
    )


def pick_of(record: Record) -> str:
    return record["chosen"][0] if "candidates" in record else record["chosen"]


def ndcg(model: Model, records: list[Record]) -> float:
    requests = [{"query": None, "candidates": record.get("candidates")} for record in records]
    replies = Ranker(model).rank_many(requests, top_n=10, samples=0)
    ids = np.array([[result.id for result in reply.results] for reply in replies])
    is_pick = ids == np.array([[pick_of(record)] for record in records])
    return float(np.mean(is_pick @ (1 / np.log2(np.arange(2, 12)))))


def counts(figures: Figures, name: str, world: Trends) -> None:
    """At some hours: the first model, that model with the picks since, and one trained anew."""
    log = [r for hour in range(TRAINED_HOURS + CHECKED_HOURS[-1]) for r in world.hour(hour)]
    first, results = TRAINED_HOURS * PICKS_AN_HOUR, []
    frozen = fit(log[:first], catalogue=world.catalogue)
    for hour in CHECKED_HOURS:
        now, test = first + hour * PICKS_AN_HOUR, list(world.hour(TRAINED_HOURS + hour, 2_000))
        live = frozen.with_picks(picks_of(log[first:now]))
        retrained = fit(log[:now], catalogue=world.catalogue)
        results.append([ndcg(model, test) for model in (frozen, live, retrained)])
    old, live, new = np.mean(results, axis=0)
    for side, value in {"frozen": old, "live counts": live, "retrained each hour": new}.items():
        figures.add(f"{name}: nDCG@10, {side}", value)
    figures.add(f"{name}: live counts' share of the gain", (live - old) / (new - old), 0.8)


def verdict_in_a_month(random: np.random.Generator, lift: float) -> str:
    """People differ in how much they ask and how readily they pick. Each request has its day."""
    sides, challengers = [], random.binomial(10_000, 0.5)
    for size, rate in (10_000 - challengers, 0.2), (challengers, 0.2 * (1 + lift)):
        user_of = np.arange(size).repeat(random.geometric(0.2, size))
        is_picked = random.random(len(user_of)) < random.beta(2, 2 / rate - 2, size)[user_of]
        sides.append((user_of, is_picked, random.integers(30, size=len(user_of))))
    for day in range(30):
        so_far = []
        for user_of, is_picked, days in sides:
            requests, picks = (np.bincount(user_of, (days <= day) * n) for n in (1, is_picked))
            so_far.append(
                Users(requests[requests > 0], picks[requests > 0], 0 * picks[requests > 0])
            )
        if (verdict := compared(*so_far, 0.5, day + 1)["verdict"]) != "wait":
            break
    return verdict


def compare(figures: Figures) -> None:
    random = np.random.default_rng(0)
    equal, better = ([verdict_in_a_month(random, lift) for _ in range(500)] for lift in (0, 0.1))
    figures.add(
        "compare: months with a verdict between equals", 1 - equal.count("wait") / 500, None, 0.06
    )
    figures.add(
        "compare: months in which a lift of 10% is found", better.count("promote") / 500, 0.8
    )


def by_samples(model: Model, texts: list[str]) -> np.ndarray:
    """The margin, in units of its own spread over the draws."""
    pairs = (reply.results for reply in Ranker(model).rank_many(texts, top_n=2, samples=32))
    return np.array([(a.score - b.score) / np.hypot(a.score_std, b.score_std) for a, b in pairs])


def review(figures: Figures, data: DataSet, seeds: int) -> None:
    pool, test = ([r for r in data.as_labels(stem) if r["category"]] for stem in ("train", "test"))
    categories = sorted({row["category"] for row in pool})
    catalogue = [{"id": name, "text": name.replace("_", " ")} for name in categories]
    ways = {"the margin": lambda *both: margins_of(*both)[0], "the samples": by_samples}

    def learnt(kinds: dict[int, str]) -> tuple[Model, float]:
        rows = [pool[row] | {COLUMNS[-1]: kind} for row, kind in kinds.items()]
        model = fit(rows, catalogue=catalogue)
        replies = Ranker(model).rank_many([row["text"] for row in test], top_n=1, samples=0)
        firsts = np.array([reply.results[0].id for reply in replies])
        return model, float(np.mean(firsts == [row["category"] for row in test]))

    goals, curves = [], {name: [] for name in ways}
    for seed in range(seeds):
        order = (random := np.random.default_rng(seed)).permutation(len(pool)).tolist()
        goals.append(learnt(dict.fromkeys(order[:RANDOM_LABELS], PICKED_AT_RANDOM))[1])
        first = learnt(start := dict.fromkeys(order[:FIRST_LABELS], PICKED_AT_RANDOM))
        for name, margins in ways.items():
            kinds, steps = dict(start), [first]
            while len(kinds) < MOST_LABELS:
                rest = np.array([row for row in order if row not in kinds])
                texts = [pool[row]["text"] for row in rest]
                chosen = choose(margins(steps[-1][0], texts), ROUND, random)
                for rows, kind in zip(chosen, (SELECTED, PICKED_AT_RANDOM), strict=True):
                    kinds |= dict.fromkeys(rest[rows].tolist(), kind)
                steps.append(learnt(kinds))
            curves[name].append([accuracy for _, accuracy in steps])
    figures.add(f"review: accuracy with {RANDOM_LABELS:,} random labels", goal := np.mean(goals))
    sizes = np.arange(FIRST_LABELS, MOST_LABELS + 1, ROUND)
    for name, own in curves.items():
        curve = np.maximum.accumulate(np.mean(own, axis=0))
        figures.add(f"review by {name}: accuracy with {sizes[-2]:,} labels", curve[-2])
        saved = 1 - np.interp(goal, curve, sizes, right=np.nan) / RANDOM_LABELS
        figures.add(
            f"review by {name}: labels saved", saved, 0.35 if name == "the margin" else None
        )


def saved(model: Model, name: str) -> str:
    save_bundle(model.with_manifest(name=name), folder := new_folder())
    return folder.uri


def live_cost(figures: Figures) -> None:
    """Being live needs `--feedback`, whose recording has a cost of its own, so that is shown too.

    The live server holds 20,000 picks and 200 items, and gets two picks a second.
    """
    world, store = Trends(has_lists=True), FeedbackStore()
    log = [record for hour in range(48) for record in world.hour(hour)]
    folder = saved(model := fit(log, catalogue=world.catalogue), "shop")
    occasions = [
        Occasion(f"u{n}", START + 48 * 3_600 + n, [(f"i{n % ITEMS}", None)]) for n in range(20_000)
    ]
    add_occasions(store, "shop", "history", occasions)
    items = {f"n{n}": {"id": f"n{n}", "embedding": [n, *[1] * (DIM - 1)]} for n in range(200)}
    change_items(store, "shop", items, Limits())
    bodies = [to_json({"query": None, "candidates": each["candidates"]}) for each in log[:500]]
    picks = (to_json({"group": f"v{n}", "chosen": [f"i{n % ITEMS}"]}) for n in count())

    def rate(server: Server, gets_picks: bool) -> float:
        done = threading.Event()
        some = takewhile(lambda _: gets_picks and not done.wait(0.5), picks)
        (
            picking := threading.Thread(target=server.send, args=(some, "/v1/feedback", False, 1))
        ).start()
        traffic = server.load(cycle(bodies), 4)
        done.set()
        picking.join()
        return traffic.rate

    with ExitStack() as stack:
        plain, recording, live = (
            stack.enter_context(served(each, "--in-process", *flags))
            for each, *flags in (
                [folder],
                [saved(model, "quiet"), "--feedback"],
                [folder, "--feedback"],
            )
        )
        servers = {"plain": plain, "recording": recording, "live": live}
        rates = in_turns({n: partial(rate, each, each is live) for n, each in servers.items()}, 7)
    figures.add("requests a second without feedback", rates["plain"])
    figures.add("recording them, over that", rates["recording"] / rates["plain"])
    figures.add(
        "with live counts and items too, over that", rates["live"] / rates["recording"], 0.85
    )


def second_model(figures: Figures, data: DataSet) -> None:
    rows, sizes = [row for row in data.as_labels("train") if row["category"]], []
    folders = [saved(fit(rows[n::6]), f"intents-{n}") for n in range(2)]
    for first, *others in (folders[:1], folders):
        with served(first, *others, "--in-process") as server:
            for name in ["intents-0", "intents-1"][: 1 + len(others)]:
                server.send(to_json({"model": name, "query": row["text"]}) for row in rows[:200])
            sizes.append(server.process.memory_info().rss)
    figures.add(
        "a second model's memory, over the server's with one", sizes[1] / sizes[0] - 1, None, 0.25
    )


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    flags.add_argument("--long", action="store_true", help="review with two seeds")
    arguments = flags.parse_args()
    intents = next((data for data in find_sets(arguments.data) if data.name == "clinc150"), None)
    os.environ["PICKRANK_FEEDBACK_URL"] = f"sqlite:///{new_folder()}/feedback.db"
    with Figures(arguments.json) as figures:
        if "counts" in arguments.only:
            counts(figures, "shown lists", Trends(has_lists=True))
            counts(figures, "purchases", Trends(has_lists=False))
        if "compare" in arguments.only:
            compare(figures)
        if "review" in arguments.only and intents:
            review(figures, intents, 1 + arguments.long)
        if "servers" in arguments.only:
            live_cost(figures)
        if "servers" in arguments.only and intents:
            second_model(figures, intents)
