"""Serve, collect, train and promote, five times over, with simulated position-biased clicks.

The lists and their true picks are real. The clicks are simulated: a person looks at position k with
probability 1/k, and clicks the true pick if they see it.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

import pickrank
from data_sets import find_sets, new_folder
from figures import Figures, parser
from pickrank.data.contents import Contents, mix
from pickrank.data.lists import Lists
from pickrank.data.readers import EncodedRecords
from pickrank.data.splits import group_keys
from pickrank.evaluation.metrics import NDCG
from pickrank.evaluation.off_policy import estimate
from pickrank.evaluation.ranking import RankingQuality
from pickrank.messages import RankOptions
from pickrank.responder import Responder
from pickrank.training.recipe import read_recipe
from pickrank.workflows.promote import promote
from traffic import in_base64, rates, served

FIRST_LISTS, ROUNDS, EXPLORE = 200, 5, 0.2
REPEATS, IMPRESSIONS = 200, 20_000
DAILY = read_recipe(Path(__file__).parents[1] / "jobs/daily.yaml")

Record = dict[str, Any]


def as_records(lists: Lists) -> list[Record]:
    """With their vectors, so that the server need not encode the same texts for each run."""

    def items(side: Contents) -> list[Record]:
        pairs = zip(side.texts, side.vectors, strict=True)
        return [{"text": text, "embedding": in_base64(vector)} for text, vector in pairs]

    queries, candidates = items(lists.queries), items(lists.items)
    return [
        {
            "query": queries[lists.query_of[row]],
            "candidates": [candidates[item] for item in lists.item_of[start:end]],
            "chosen": [str(at) for at in np.flatnonzero(lists.labels[start:end])],
            "group": lists.groups[row],
        }
        for row, (start, end) in enumerate(zip(lists.starts, lists.lengths.cumsum(), strict=True))
    ]


def ndcg(model: str, test: Lists) -> float:
    return float(RankingQuality.of(Responder.load(model).scorer, [test]).model[NDCG].mean())


def close_the_loop(name: str, traffic: list[Record], recipe: Record) -> None:
    random = np.random.default_rng(0)
    with served(name, "--feedback") as server:
        for rows in np.array_split(np.arange(len(traffic)), ROUNDS):
            bodies = (to_json(traffic[row] | {"chosen": None, "explore": EXPLORE}) for row in rows)
            picks = []
            for number, reply in sorted(server.send(bodies, keep=True).replies.items()):
                shown = enumerate(reply["results"], 1)
                seen = {
                    result["id"] for position, result in shown if random.random() < 1 / position
                }
                if clicked := sorted(seen.intersection(traffic[rows[number]]["chosen"])):
                    picks.append(to_json({"request_id": reply["request_id"], "chosen": clicked}))
            server.send(picks, "/v1/feedback")
            options: Record = {"from_model": name, "promote": True, "in_process": True}
            pickrank.train(f"feedback:{name}", name, recipe=recipe, **options)
            server.wait_for(Responder.load(name).version)


def off_policy(figures: Figures, logger: Responder, target: Responder, test: Lists) -> None:
    """The first model logs, with its real propensities, and the last one is estimated."""
    chances, is_right = [], []
    logged = logger.answer_each(test, RankOptions(explore=EXPLORE))
    ours = target.answer_each(test, RankOptions(samples=0))
    for start, theirs, (_, (first, *_), _) in zip(test.starts, logged, ours, strict=True):
        chances.append(theirs.propensities[theirs.order.index(first)])
        is_right.append(test.labels[start + first] > 0)
    truth, random, held, widths = np.mean(is_right), np.random.default_rng(0), 0, []
    for _ in range(REPEATS):
        rows = random.integers(len(test), size=IMPRESSIONS)
        agrees = random.random(IMPRESSIONS) < (propensities := np.take(chances, rows))
        if interval := estimate(agrees, propensities, agrees & np.take(is_right, rows))["interval"]:
            held += interval[0] <= truth <= interval[1]
            widths.append(interval[1] - interval[0])
    figures.add("simulated: off-policy estimates that were declined", 1 - len(widths) / REPEATS)
    figures.add("simulated: the 95% interval's mean width", np.mean(widths) if widths else None)
    figures.add("simulated: repeats whose interval holds the true rate", held / REPEATS, 0.9)


def main(figures: Figures, train: Lists, test: Lists) -> None:
    # Whole groups in a random order, as if they came one after another.
    records = as_records(train[mix(group_keys(train)).argsort(stable=True)])
    for name, count in [("corrected", FIRST_LISTS), ("plain", FIRST_LISTS), ("true", len(records))]:
        data = EncodedRecords(records[:count], train.encoder, name)
        pickrank.train(data, name, in_process=True)
        promote(name, "1", force=True)
    figures.add(f"trained on {FIRST_LISTS} lists: nDCG@10", start := ndcg("plain", test))
    figures.add("trained on all the true picks: nDCG@10", best := ndcg("true", test))

    close_the_loop("corrected", records[FIRST_LISTS:], DAILY)
    figures.add("simulated clicks, bias corrected: nDCG@10", corrected := ndcg("corrected", test))
    close_the_loop("plain", records[FIRST_LISTS:], DAILY | {"position_bias": 0})
    figures.add("simulated clicks, not corrected: nDCG@10", plain := ndcg("plain", test))
    share = (corrected - start) / (best - start)
    figures.add("simulated: the loop's share of the true picks' gain", share, 0.7)
    figures.add("simulated: corrected less not corrected", corrected - plain, 1e-9)
    off_policy(figures, Responder.load("corrected/1"), Responder.load("corrected"), test)

    with served("true", "--feedback") as recording, served("true") as forgetting:
        with_it, without = rates([recording, forgetting], records[:2000])
    figures.add("recording's share of throughput", 1 - with_it / without, at_most=0.15)


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    sets = find_sets(arguments.data)
    data = next((each for each in sets if each.name == "star-replies"), sets[0])
    os.environ["PICKRANK_HOME"] = str(new_folder())
    with Figures(arguments.json) as figures:
        main(figures, data.embedded("train").with_choice(), data.test)
