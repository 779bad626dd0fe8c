"""Logs that mislead a learner: tastes that drift, queries that recur, and a day of corrections."""

from dataclasses import replace

import numpy as np

import logs
from data_sets import EMBEDDER, DataSet, Ready, find_sets, fit, ndcg_of, new_folder
from figures import Figures, parser
from pickrank.data.dataset import Dataset
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.evaluation.summary import Evaluation
from pickrank.ingest.options import Data
from pickrank.ingest.reader import Reader
from pickrank.model.model import Model

DAYS, LISTS_A_DAY, TEST_LISTS = 8, 1_500, 3_000
SEARCHES, SEEDS = 4_000, range(3)
FIRST_LISTS, CORRECTIONS, CONFIDENT = 5_000, 560, 0.9


def read(data: Data) -> Dataset:
    return Reader().dataset(data, new_folder())


def evaluated(model: Model, test: Data) -> Evaluation:
    return Evaluation.of(model, map(replace(model, embedder=EMBEDDER).embed, read(test)))


def drift(figures: Figures) -> None:
    """Each day's model goes on from the last, beside one that starts afresh on the same picks."""
    continued, gaps = fit(logs.drifting_day(0, LISTS_A_DAY)), []
    for day in range(1, DAYS):
        picks = logs.drifting_day(day, LISTS_A_DAY)
        continued, fresh = fit(picks, continued), fit(picks)
        (test,) = read(logs.drifting_day(day, TEST_LISTS, seed=1))
        ours, theirs = ndcg_of(continued, test).mean(), ndcg_of(fresh, test).mean()
        gaps.append(ours - theirs)
    figures.add(f"drift: nDCG@10 on day {DAYS}, continued", ours)
    figures.add(f"drift: nDCG@10 on day {DAYS}, from scratch", theirs)
    figures.add(f"drift: continued less from scratch, on day {DAYS}", gaps[-1], -0.01)
    figures.add("drift: continued less from scratch, mean over the days", np.mean(gaps), -0.01)


def recurring_queries(figures: Figures) -> None:
    test = logs.search_log(TEST_LISTS, seed=99)
    for split, most in (("auto", 0.07), ("query", None)):
        bundles = (fit(logs.search_log(SEARCHES, seed=seed), split=split) for seed in SEEDS)
        metrics = [evaluated(model, test).summary()["model"] for model in bundles]
        name = f"80 recurring queries, split={split}"
        figures.add(f"{name}: mean nDCG@10", np.mean([each[NDCG] for each in metrics]))
        figures.add(f"{name}: worst ECE", max(each["ece"] for each in metrics), at_most=most)


def corrections(figures: Figures, data: DataSet) -> None:
    """A good model goes on from a few more true picks: with its first data, and without."""

    def report(label: str, model: Model) -> None:
        outcomes = evaluated(model, Ready(data.test)).table
        name, is_confident = f"{data.name}: {label}", outcomes["model/confidence"] >= CONFIDENT
        figures.add(f"{name}: top-1", outcomes["correct"].mean())
        figures.add(f"{name}: ECE", outcomes.ece())
        figures.add(f"{name}: share at a confidence of {CONFIDENT}", is_confident.mean())

    lists = data.embedded("train").with_choice()
    order = np.random.default_rng(0).permutation(len(lists))
    first = Ready(lists[order[CORRECTIONS:][:FIRST_LISTS]])
    new = Ready(lists[order[:CORRECTIONS]])
    report("the champion", champion := fit(first))
    report("continued on both", fit([first, new], champion, position_bias="auto"))
    report("continued on the new picks alone", fit(new, champion, position_bias="auto"))


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    sets = find_sets(arguments.data)
    with Figures(arguments.json) as figures:
        drift(figures)
        recurring_queries(figures)
        corrections(figures, next((each for each in sets if each.name == "clinc150"), sets[0]))
