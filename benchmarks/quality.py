"""pickrank's default recipe beside cosine, LambdaMART and a cross-encoder, on each test file."""

import time
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from data_sets import CROSS_ENCODER, EMBEDDER, DataSet, find_sets
from figures import Figures, parser
from pickrank.data.base import BaseRanker
from pickrank.data.corpus import Facts
from pickrank.data.lists import Lists
from pickrank.data.tensors import ListTensors
from pickrank.evaluation.metrics import NDCG, ranking_metrics
from pickrank.scoring import Scorer
from pickrank.training.pipeline import Plan
from pickrank.training.stages import InProcessRunner

SEEDS = range(3)
FLOORS = {"star-replies": 0.81}
# The cross-encoder is slow, so it reads a sample, except where it is also tried as the base.
CROSS_ENCODER_AS_BASE = ("selqa",)
CROSS_ENCODER_LISTS = 200
TOLERANCE = 0.003

Scores = NDArray[np.floating]
Trained = Callable[[Lists], Scores]


def train_pickrank(plan: Plan) -> Trained:
    scorer = Scorer(plan.run(InProcessRunner()))
    return lambda lists: scorer.scores(scorer.tensors(lists)).numpy()


def train_lambdamart(plan: Plan) -> Trained:
    """On pickrank's own training lists, stopped on its validation lists."""

    def table(split: str, **options: Any) -> lightgbm.Dataset:
        lists = Lists.joined(list(plan.split(split)))
        return lightgbm.Dataset(features(lists), lists.labels, group=lists.lengths, **options)

    settings = {"objective": "lambdarank", "eval_at": 10, "seed": plan.recipe.seed, "verbose": -1}
    settings |= {"num_leaves": 63, "feature_fraction": 0.2, "max_bin": 31}
    train = table("train")
    booster = lightgbm.train(
        settings,
        train,
        num_boost_round=500,
        valid_sets=[table("validation", reference=train)],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    return lambda lists: np.asarray(booster.predict(features(lists)))


def features(lists: Lists) -> NDArray[np.float32]:
    """(C, 3d + 1): query, candidate, their product, and cosine."""
    queries = lists.queries.vectors[lists.query_of[lists.list_of]]
    items = lists.items.vectors[lists.item_of]
    product = queries * items
    return np.hstack([queries, items, product, product.sum(axis=1, keepdims=True)])


def quality(scores: Scores, lists: Lists) -> tuple[float, float]:
    metrics = ranking_metrics(scores, lists.labels, lists.list_of)
    return metrics[NDCG].mean(), metrics["top1"].mean()


def measure(figures: Figures, data: DataSet) -> None:
    def untrained(label: str, base: BaseRanker, lists: Lists) -> float:
        scored = base.scored(lists, EMBEDDER)
        ndcg, top1 = quality(ListTensors.of(scored, base).base_logits.numpy(), scored)
        figures.add(f"{data.name}: {label}: nDCG@10", ndcg)
        figures.add(f"{data.name}: {label}: top-1", top1)
        return ndcg

    def over_seeds(label: str, train: Callable[[Plan], Trained], **keys: Any) -> float:
        rows = []
        for seed in SEEDS:
            plan = data.plan(seed=seed, **keys)
            start = time.perf_counter()
            score = train(plan)
            seconds = time.perf_counter() - start
            lists = plan.manifest.base.scored(test, EMBEDDER)
            rows.append([*quality(score(lists), lists), seconds])
        for name, values in zip(("nDCG@10", "top-1"), np.array(rows).T, strict=False):
            figures.add(f"{data.name}: {label}: {name}", values.mean())
            figures.add(f"{data.name}: {label}: {name}, standard deviation", values.std(ddof=1))
        figures.add(f"{data.name}: {label}: seconds to train", np.mean(rows, axis=0)[2])
        return float(np.mean(rows, axis=0)[0])

    test = data.test
    cosine = untrained("cosine", BaseRanker(), test)
    lambdamart = over_seeds("LambdaMART", train_lambdamart)
    ours = over_seeds("pickrank", train_pickrank)
    if data.name in FLOORS:
        figures.add(f"{data.name}: pickrank against its floor", ours, at_least=FLOORS[data.name])
    figures.add(f"{data.name}: pickrank less LambdaMART", ours - lambdamart, at_least=1e-9)
    figures.add(f"{data.name}: pickrank less cosine", ours - cosine, at_least=-TOLERANCE)

    cross_encoder = BaseRanker.choose(CROSS_ENCODER, Facts())
    if data.name in CROSS_ENCODER_AS_BASE:
        alone = untrained("cross-encoder", cross_encoder, test)
        on_top = over_seeds("pickrank on the cross-encoder", train_pickrank, base=CROSS_ENCODER)
        figures.add(f"{data.name}: that less the cross-encoder", on_top - alone, -TOLERANCE)
    else:
        sample = test.sample(CROSS_ENCODER_LISTS, 10**6)
        untrained(f"cross-encoder, on {len(sample)} lists", cross_encoder, sample)


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    with Figures(arguments.json) as figures:
        for data in find_sets(arguments.data):
            measure(figures, data)
