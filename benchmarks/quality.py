"""pickrank's default recipe beside its base and what an expert would build, on each test file."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

import baselines
from baselines import Scores, Trained
from data_sets import CROSS_ENCODER, EMBEDDER, DataSet, find_sets
from figures import Figures, parser
from pickrank.data.dataset import DatasetInfo
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.reservoir import SampleSize, sample_of
from pickrank.data.splits import SPLITS
from pickrank.evaluation.ranking_metrics import NDCG, ranking_metrics
from pickrank.schema.requests import SCORES_ONLY
from pickrank.signals.base_ranker import BaseRanker
from pickrank.training.pipeline import Plan, train_model
from pickrank.training.stages import InProcessRunner

FLOORS = {"star-replies": 0.81}
# The cross-encoder is slow, so it reads a sample, except where it is also tried as the base.
CROSS_ENCODER_AS_BASE = ("selqa",)
CROSS_ENCODER_LISTS = 200
TOLERANCE = 0.003


def train_pickrank(plan: Plan) -> Trained:
    model = replace(train_model(plan, InProcessRunner()), embedder=EMBEDDER)
    return lambda lists: model.rank(model.featurise(model.embed(lists)), SCORES_ONLY).scores


def base_scores(base: BaseRanker, lists: EmbeddedLists) -> Scores:
    return base.compute(base.with_scores(lists, EMBEDDER), {}).float().numpy()


def measure(figures: Figures, data: DataSet) -> None:
    def trained(label: str, train: Callable[[], Trained]) -> Trained:
        start = time.perf_counter()
        ranker = train()
        figures.add(f"{data.name}: {label}: seconds to train", time.perf_counter() - start)
        return ranker

    def tested(label: str, ranker: Trained, lists: Lists = data.test) -> NDArray[np.float64]:
        """Returns each list's nDCG@10."""
        metrics = ranking_metrics(ranker(lists), lists.labels, lists.list_of)
        figures.add(f"{data.name}: {label}: nDCG@10", metrics[NDCG].mean())
        figures.add(f"{data.name}: {label}: top-1", metrics["top1"].mean())
        return metrics[NDCG]

    def compare(label: str, gains: NDArray[np.float64], at_least: float) -> None:
        figures.add(f"{data.name}: {label}", gains.mean(), at_least)
        figures.add(f"{data.name}: {label}, standard error", gains.std() / len(gains) ** 0.5)

    plan = data.plan()
    pickrank = trained("pickrank", partial(train_pickrank, plan))
    ours = tested("pickrank", pickrank)
    if floor := FLOORS.get(data.name):
        figures.add(f"{data.name}: pickrank against its floor", ours.mean(), at_least=floor)
    cosine = tested("cosine", partial(base_scores, BaseRanker()))
    compare("pickrank less cosine", ours - cosine, -TOLERANCE)

    validation = Lists.joined(list(plan.subsets["validation"]))
    train = Lists.joined([part for s in SPLITS if s != "validation" for part in plan.subsets[s]])
    rivals = {"LambdaMART": baselines.lambdamart}
    if baselines.picks_recur(train, validation):
        rivals["logistic regression"] = baselines.logistic_regression
        rivals["TF-IDF and naive Bayes"] = baselines.naive_bayes
    for name, fit in rivals.items():
        theirs = tested(name, trained(name, partial(fit, train, validation)))
        compare(f"pickrank less {name}", ours - theirs, 1e-9)

    cross_encoder = partial(base_scores, BaseRanker.choose(CROSS_ENCODER, DatasetInfo()))
    if data.name in CROSS_ENCODER_AS_BASE:
        alone = tested("cross-encoder", cross_encoder)
        on_top = train_pickrank(data.plan(base=CROSS_ENCODER))
        gains = tested("pickrank on the cross-encoder", on_top) - alone
        compare("that less the cross-encoder", gains, -TOLERANCE)
    else:
        sample = sample_of(data.test, SampleSize(CROSS_ENCODER_LISTS, 10**6))
        tested(f"cross-encoder, on {len(sample)} lists", cross_encoder, sample)
        tested(f"pickrank, on the same {len(sample)} lists", pickrank, sample)


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    with Figures(arguments.json) as figures:
        for data in find_sets(arguments.data):
            measure(figures, data)
