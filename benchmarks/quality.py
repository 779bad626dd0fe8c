"""pickrank's default recipe beside its base and what an expert would build, on each test file."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

import baselines
import tuning
from baselines import Scores, Trained
from data_sets import (
    CROSS_ENCODER,
    EMBEDDER,
    DataSet,
    find_sets,
    new_folder,
    trained,
    tuned,
    with_catalogue_of,
)
from expert import expert_scores
from figures import Figures, parser
from pickrank.data.dataset import DatasetInfo
from pickrank.data.holding import hold_shards
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.reservoir import SampleSize, sample_of
from pickrank.data.splits import SPLITS
from pickrank.evaluation.ranking_metrics import NDCG, PerList, ranking_metrics
from pickrank.evaluation.summary import Evaluation
from pickrank.ingest.reader import Reader
from pickrank.model.model import Model
from pickrank.schema.requests import SCORES_ONLY
from pickrank.signals.base_ranker import BaseRanker
from pickrank.training.pipeline import Plan

FLOORS = {"groceries": 0.794, "ranklens": 0.604, "swissmetro": 0.878, "product-match": 0.969}
FLOORS |= {"selqa": 0.91, "star-replies": 0.825, "clinc150": 0.973, "clinc150, 1,000 lists": 0.945}
FLOORS |= {"star-replies, tuned": 0.845, "clinc150, tuned": 0.983, "selqa, tuned": 0.95}
# The set that is also tried with few lists, and as a file of texts and categories.
INTENTS, FEW_LISTS = "clinc150", 1_000
# The cross-encoder is slow, so it reads a sample, except where it is also tried as the base.
CROSS_ENCODER_AS_BASE = ("selqa",)
CROSS_ENCODER_LISTS = 200
TOLERANCE, ECE_NOISE = 0.003, 0.01


class Contest:
    """Rankers on one test file, with their figures."""

    def __init__(self, figures: Figures, name: str, test: EmbeddedLists) -> None:
        self.figures, self.name, self.test = figures, name, test

    def add(self, label: str, *value_and_bounds: float | None) -> None:
        self.figures.add(f"{self.name}: {label}", *value_and_bounds)

    def tested(self, label: str, scores: Scores, lists: Lists | None = None) -> dict[str, PerList]:
        lists = lists or self.test
        metrics = ranking_metrics(scores, lists.labels, lists.list_of)
        floor = FLOORS.get(self.name) if label == "pickrank" else None
        self.add(f"{label}: nDCG@10", metrics[NDCG].mean(), floor)
        self.add(f"{label}: top-1", metrics["top1"].mean())
        return metrics

    def pickrank(self, plan: Callable[[], Plan]) -> tuple[Plan, Model, dict[str, PerList]]:
        start = time.perf_counter()
        ready = plan()
        model = trained(ready)
        self.seconds = time.perf_counter() - start
        self.add("pickrank: seconds to train", self.seconds)
        metrics = self.tested("pickrank", scores_of(model, self.test))
        served = Evaluation.of(model, [model.embed(self.test)]).metrics
        self.ece = served["ece"]
        self.add("pickrank: ECE", self.ece)
        self.add("pickrank: the 90% shortlist holds the pick", served["coverage"], 0.87)
        return ready, model, metrics

    def compare(self, label: str, gains: NDArray[np.float64], at_least: float | None) -> None:
        self.add(label, gains.mean(), at_least)
        self.add(f"{label}, standard error", gains.std() / len(gains) ** 0.5)

    def rival(
        self, name: str, fit: Callable[[Lists, Lists], Trained], plan: Plan
    ) -> dict[str, PerList]:
        """Tunes a baseline on pickrank's validation lists, and trains it on all the others."""
        validation = Lists.joined(list(plan.subsets["validation"]))
        train = Lists.joined(
            [part for s in SPLITS if s != "validation" for part in plan.subsets[s]]
        )
        return self.tested(name, fit(train, validation)(self.test))


def scores_of(model: Model, lists: Lists) -> Scores:
    return model.rank(model.featurise(model.embed(lists)), SCORES_ONLY).scores


def base_scores(base: BaseRanker, lists: EmbeddedLists) -> Scores:
    return base.compute(base.with_scores(lists, EMBEDDER), {}).float().numpy()


def measure(figures: Figures, data: DataSet, is_long: bool) -> None:
    contest = Contest(figures, data.name, data.test)
    plan, model, ours = contest.pickrank(data.plan)
    if model.manifest.base.kind == "cosine":
        cosine = contest.tested("cosine", base_scores(BaseRanker(), data.test))
        contest.compare("pickrank less cosine", ours[NDCG] - cosine[NDCG], -TOLERANCE)

    # Where the same texts come back, they can be classes, and trees can use their vectors.
    if data.is_plain_text and baselines.picks_recur(
        plan.samples["train"], plan.samples["held_out"]
    ):
        fits = {
            "LightGBM": baselines.lambdamart,
            "logistic regression": baselines.logistic_regression,
        }
        fits |= {"TF-IDF and naive Bayes": baselines.naive_bayes} if is_long else {}
        rivals = {name: contest.rival(name, fit, plan) for name, fit in fits.items()}
    else:
        rivals = {"LightGBM": contest.tested("LightGBM", expert_scores(data.both, data.is_test))}
    for name, theirs in rivals.items():
        contest.compare(f"pickrank less {name}", ours[NDCG] - theirs[NDCG], None)
    if is_long and data.is_plain_text:
        with_cross_encoder(contest, data, model)


def with_cross_encoder(contest: Contest, data: DataSet, model: Model) -> None:
    cross_encoder = partial(base_scores, BaseRanker.choose(CROSS_ENCODER, DatasetInfo()))
    if data.name in CROSS_ENCODER_AS_BASE:
        alone = contest.tested("cross-encoder", cross_encoder(data.test))
        on_top = trained(data.plan(base=CROSS_ENCODER))
        ours = contest.tested("pickrank on the cross-encoder", scores_of(on_top, data.test))
        contest.compare("that less the cross-encoder", ours[NDCG] - alone[NDCG], -TOLERANCE)
    else:
        sample = sample_of(data.test, SampleSize(CROSS_ENCODER_LISTS, 10**6))
        contest.tested(f"cross-encoder, on {len(sample)} lists", cross_encoder(sample), sample)
        contest.tested(
            f"pickrank, on the same {len(sample)} lists", scores_of(model, sample), sample
        )


def with_few_lists(figures: Figures, data: DataSet) -> None:
    dataset = data.dataset("train")
    few = sample_of(Lists.joined(list(dataset)), SampleSize(FEW_LISTS, 10**9))
    contest = Contest(figures, f"{data.name}, {FEW_LISTS:,} lists", data.test)
    plan, _, _ = contest.pickrank(partial(data.plan, hold_shards([few], new_folder(), None)))
    contest.rival("LightGBM", baselines.lambdamart, plan)
    contest.rival("logistic regression", baselines.logistic_regression, plan)


def as_labels(figures: Figures, data: DataSet) -> None:
    train = Reader().dataset(data.as_labels("train"), new_folder())
    embedded = with_catalogue_of(train, data.as_labels("test"))
    contest = Contest(figures, f"{data.name} as text,category", embedded)
    plan, _, ours = contest.pickrank(partial(data.plan, train))
    theirs = contest.rival("logistic regression", baselines.logistic_regression, plan)
    contest.compare(
        "pickrank less logistic regression, top-1", ours["top1"] - theirs["top1"], -TOLERANCE
    )


def with_tuning(figures: Figures, data: DataSet) -> None:
    keys = {"base": CROSS_ENCODER} if data.name in CROSS_ENCODER_AS_BASE else {}
    frozen = Contest(figures, f"{data.name}, frozen", data.test)
    plan, _, _ = frozen.pickrank(partial(data.plan, **keys))
    contest = Contest(figures, f"{data.name}, tuned", data.test)
    _, _, ours = contest.pickrank(partial(tuned, data, **keys))
    contest.add("ECE less the frozen model's", contest.ece - frozen.ece, None, ECE_NOISE)
    if data.name == INTENTS:
        start = time.perf_counter()
        theirs = contest.rival("sentence-transformers", baselines.fine_tuned, plan)
        contest.add("sentence-transformers: seconds", seconds := time.perf_counter() - start)
        contest.compare("pickrank less sentence-transformers", ours[NDCG] - theirs[NDCG], 0)
        contest.add(
            "pickrank's time over sentence-transformers'", contest.seconds / seconds, None, 1
        )


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--long", action="store_true", help="add the cross-encoder and naive Bayes")
    flags.add_argument("--tune", action="store_true", help="measure fine-tuning instead")
    arguments = flags.parse_args()
    with Figures(arguments.json) as figures:
        sets = find_sets(arguments.data, with_features=not arguments.tune)
        for data in sets:
            if arguments.tune:
                with_tuning(figures, data)
                continue
            measure(figures, data, arguments.long)
            if data.name == INTENTS:
                with_few_lists(figures, data)
                as_labels(figures, data)
        if arguments.tune and len(sets) > 1:
            tuning.speed(figures)
