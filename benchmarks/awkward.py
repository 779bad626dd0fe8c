"""Logs that mislead a learner: tastes that drift, queries that recur, and a day of corrections."""

from typing import Any

import numpy as np

import logs
from data_sets import EMBEDDER, DataSet, as_records, find_sets, new_folder
from figures import Figures, parser
from pickrank.data.dataset import Corpus
from pickrank.data.lists import Lists
from pickrank.data.readers.options import Data
from pickrank.data.readers.reader import EncodedRecords, Reader
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.evaluation.ranking_quality import RankingQuality
from pickrank.evaluation.summary import Evaluation
from pickrank.model.bundle import Bundle
from pickrank.model.scoring import Scorer
from pickrank.recipe import make_recipe
from pickrank.training.pipeline import Plan
from pickrank.training.stages import InProcessRunner

DAYS, LISTS_A_DAY, TEST_LISTS = 8, 1_500, 3_000
SEARCHES, SEEDS = 4_000, range(3)
FIRST_LISTS, CORRECTIONS, CONFIDENT = 5_000, 560, 0.9


def read(data: Data) -> Corpus:
    return Reader().corpus(data, new_folder())


def fit(data: Data, parent: Bundle | None = None, **keys: Any) -> Bundle:
    plan = Plan.of("bench", read(data), make_recipe(keys), parent, EMBEDDER, new_folder())
    return plan.run(InProcessRunner())


def evaluated(bundle: Bundle, test: Data) -> Evaluation:
    scorer = Scorer(bundle, EMBEDDER)
    return Evaluation.of(scorer, map(scorer.prepare, read(test)))


def drift(figures: Figures) -> None:
    """Each day's model goes on from the last, beside one that starts afresh on the same picks."""
    continued, gaps = fit(logs.drifting_day(0, LISTS_A_DAY)), []
    for day in range(1, DAYS):
        picks = logs.drifting_day(day, LISTS_A_DAY)
        continued, fresh = fit(picks, continued), fit(picks)
        test = read(logs.drifting_day(day, TEST_LISTS, seed=1))
        ours, theirs = (
            RankingQuality.of(Scorer(each), test).model[NDCG].mean() for each in (continued, fresh)
        )
        gaps.append(ours - theirs)
    figures.add(f"drift: nDCG@10 on day {DAYS}, continued", ours)
    figures.add(f"drift: nDCG@10 on day {DAYS}, from scratch", theirs)
    figures.add(f"drift: continued less from scratch, on day {DAYS}", gaps[-1], -0.01)
    figures.add("drift: continued less from scratch, mean over the days", np.mean(gaps), -0.01)


def recurring_queries(figures: Figures) -> None:
    test = logs.search_log(TEST_LISTS, seed=99)
    for split, most in (("auto", 0.07), ("query", None)):
        bundles = (fit(logs.search_log(SEARCHES, seed=seed), split=split) for seed in SEEDS)
        metrics = [evaluated(bundle, test).summary()["model"] for bundle in bundles]
        name = f"80 recurring queries, split={split}"
        figures.add(f"{name}: mean nDCG@10", np.mean([each[NDCG] for each in metrics]))
        figures.add(f"{name}: worst ECE", max(each["ece"] for each in metrics), at_most=most)


def corrections(figures: Figures, data: DataSet) -> None:
    """A good model goes on from a few more true picks: with its first data, and without."""

    def records(lists: Lists, name: str) -> EncodedRecords:
        return EncodedRecords(as_records(lists), lists.encoder, name)

    def report(label: str, bundle: Bundle) -> None:
        outcomes = evaluated(bundle, records(data.test, "test")).outcomes
        name, is_confident = f"{data.name}: {label}", outcomes.confidence >= CONFIDENT
        figures.add(f"{name}: top-1", outcomes.correct.mean())
        figures.add(f"{name}: ECE", outcomes.ece)
        figures.add(f"{name}: share at a confidence of {CONFIDENT}", is_confident.mean())

    lists = data.embedded("train").with_choice()
    order = np.random.default_rng(0).permutation(len(lists))
    first = records(lists[order[CORRECTIONS:][:FIRST_LISTS]], "first data")
    new = records(lists[order[:CORRECTIONS]], "new picks")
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
