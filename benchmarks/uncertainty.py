"""Whether the uncertainty and the decisions hold on each test file."""

import multiprocessing
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin

from data_sets import DataSet, find_sets, new_folder, trained, with_catalogue_of
from decisions import Measured, of_decisions, of_strangers, simulated
from figures import Figures, parser
from pickrank.calibration.promise import RISK
from pickrank.data.lists import EmbeddedLists
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.evaluation.statistics import auroc, expected_calibration_error
from pickrank.evaluation.summary import USUAL_TARGETS, Evaluation
from pickrank.ingest.reader import Reader
from pickrank.model.model import Model
from pickrank.sampling.draws import unit_samples
from pickrank.schema.records import ROLES
from pickrank.schema.requests import DEFAULT_COVERAGE
from pickrank.training.objectives.adapter_objective import PickedPairs

# The promise is about how often training runs keep it, so `--long` splits these sets ten times.
PROMISE_SETS, LABELLED_ROWS = ("star-replies", "product-match"), 3_000
SPLITS, LONG_SPLITS = 2, 10
# The sets that have a topic, and so are asked the out-of-scope queries.
SCOPED_SETS = ("star-replies", "clinc150")
NO_PICK_FLOORS = {"product-match": 0.95, "ranklens": 0.7}

# MAPIE's classes are ranks here, and few of them are ever picked.
warnings.filterwarnings("ignore", ".*conformalization dataset has less labels")


@dataclass(frozen=True)
class Job:
    """A data set to train on several times."""

    data: DataSet
    splits: int
    # Sets whose queries should be novel to it, and the set that has out-of-scope queries.
    others: Sequence[DataSet] = ()
    intents: DataSet | None = None
    # If given, it trains on so many rows of a text and its category.
    rows: int = 0

    @property
    def judges_promise(self) -> bool:
        return bool(self.rows) or self.data.name in PROMISE_SETS

    def __str__(self) -> str:
        return f"{self.data.name}, {self.rows:,} labels" if self.rows else self.data.name


class Precomputed(ClassifierMixin, BaseEstimator):
    """Hands MAPIE our probabilities as they are. A class is a rank."""

    def fit(self, probabilities: np.ndarray) -> "Precomputed":
        self.classes_ = np.arange(probabilities.shape[1])
        return self

    def predict_proba(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=1)


def mapie_size(model: Model, calibration: EmbeddedLists, test: EmbeddedLists) -> float:
    """The mean size of MAPIE's smallest kind of set (LAC). Like ours, it keeps the first result."""
    width = max(calibration.lengths.max(), test.lengths.max())

    def table(lists: EmbeddedLists) -> tuple[np.ndarray, np.ndarray]:
        ranking, rows = model.rank(model.featurise(lists)), np.zeros((len(lists), width))
        rows[lists.list_of, lists.positions] = ranking.probabilities[ranking.order]
        return rows, ranking.pick_ranks(lists.picked)

    rows, ranks = table(calibration)
    mapie = SplitConformalClassifier(Precomputed().fit(rows), DEFAULT_COVERAGE, "lac")
    sets = mapie.conformalize(rows, ranks).predict_set(table(test)[0])[1]
    return float(sets[..., 0].sum(axis=1).clip(1, test.lengths).mean())


def perfect_ece(confidence: np.ndarray) -> float:
    """What chance alone gives a perfectly calibrated model with these confidences."""
    outcomes = np.random.default_rng(0).random((100, len(confidence))) < confidence
    return float(np.mean([expected_calibration_error(confidence, row) for row in outcomes]))


def range_coverage(model: Model, test: EmbeddedLists) -> dict[str, float]:
    """How often a 90% range holds a coordinate of the picked partner's vector."""
    pairs, shares = PickedPairs.of(test[np.arange(len(test))[:200]]), {}
    for role in ROLES:
        own, partner = pairs.vectors(slice(None), role)
        drawn = unit_samples(model.networks.adapter(role)(own), 200, torch.Generator())
        low, high = np.quantile(drawn, [0.05, 0.95], axis=0)
        shares[role] = float(np.mean((low < partner.numpy()) & (partner.numpy() < high)))
    return shares


def novelty_auroc(model: Model, familiar: EmbeddedLists, strange: EmbeddedLists) -> float | None:
    queries = [
        torch.from_numpy(each.queries.matrix()[each.query_of]) for each in (familiar, strange)
    ]
    novelty = model.novelty["query"](torch.cat(queries))
    return auroc(novelty, np.repeat([0.0, 1.0], [len(familiar), len(strange)]))


def one_split(job: Job, split: int) -> Measured:
    """Trains a model with that split's seed, and measures it on the test file."""
    data, strangers = job.data, {other.name: other.test for other in job.others}
    out_of_scope = job.intents.as_labels("out-of-scope") if job.intents else []
    if job.rows:
        rows = data.as_labels("train")
        drawn = np.random.default_rng(split).permutation(len(rows))[: job.rows]
        train = Reader().dataset([rows[row] for row in drawn], new_folder())
        plan = data.plan(train, split_seed=split)
        test = with_catalogue_of(train, data.as_labels("test"))
        strangers["out-of-scope"] = with_catalogue_of(train, out_of_scope)
    else:
        plan, test = data.plan(split_seed=split), data.both.where(data.is_test)
        if job.intents:
            strangers["out-of-scope"] = with_queries(job.intents.embedded("out-of-scope"), job)
    model = trained(plan)
    test = EmbeddedLists.joined([test.where(test.is_no_pick), test.with_choice()])
    evaluation = Evaluation.of(model, [test])
    measured = of_decisions(model, evaluation, test)
    if job.intents:
        measured |= of_strangers(model, strangers["out-of-scope"])

    test = test.with_choice()
    outcomes, softmax = evaluation.table.picks, evaluation.table.picks.calibration("softmax")
    # The served tables hold the calibration lists' own picks, so those need their folds' tables.
    in_folds = model.with_signals(plan.manifest.signals)
    return (
        measured
        | dict(evaluation.metrics)
        | {f"softmax {name}": value for name, value in softmax.items()}
        | {f"{role} ranges": share for role, share in range_coverage(model, test).items()}
        | {f"novelty {n}": novelty_auroc(model, test, lists) for n, lists in strangers.items()}
        | {
            "perfect ece": perfect_ece(outcomes["model/confidence"]),
            "mapie": mapie_size(in_folds, plan.traffic["out_of_fold"].with_choice(), test),
        }
    )


def with_queries(strangers: EmbeddedLists, job: Job) -> EmbeddedLists:
    """Puts the strangers' queries into lists of the job's test file, unless they are its own."""
    if job.data == job.intents:
        return strangers
    lists = job.data.test[np.arange(len(strangers)) % len(job.data.test)]
    return EmbeddedLists.of(lists, queries=strangers.queries, query_of=strangers.query_of)


def report(figures: Figures, job: Job, splits: list[Measured]) -> None:
    columns = {name: np.array([each.get(name) for each in splits], float) for name in splits[0]}
    # A precision is missing where nothing was answered.
    mean = {
        name: np.nanmean(values) if np.isfinite(values).any() else None
        for name, values in columns.items()
    }

    def add(name: str, *value_and_bounds: float | None) -> None:
        figures.add(f"{job}: {name}", *value_and_bounds)

    for target in USUAL_TARGETS if job.judges_promise else ():
        hindsight = mean[f"hindsight {target}"]
        add(f"at {target}: precision reached", mean[f"precision {target}"])
        add(f"at {target}: share of splits that reach it", mean[f"kept {target}"], 0.9)
        add(f"at {target}: share answered", mean[f"answered {target}"])
        if hindsight:
            ratio = mean[f"answered {target}"] / hindsight
            add(
                f"at {target}: that, over hindsight's {hindsight:.2f}",
                ratio,
                0.9 if hindsight > 0.5 else None,
            )
    is_other_topic = job.data != job.intents
    if job.intents:
        add(
            "out-of-scope queries answered at 0.95",
            mean["strangers answered"],
            None,
            0.03 if is_other_topic else None,
        )
        add(
            "those with no relevance above 0.5",
            mean["strangers irrelevant"],
            0.9 if is_other_topic else None,
        )
    if "no_pick AUROC" in mean:
        add("no_pick AUROC", mean["no_pick AUROC"], NO_PICK_FLOORS.get(job.data.name))
        add("no_pick ECE", mean["no_pick ECE"], None, 0.04)
    add("relevance ECE", mean["relevance ECE"])
    add("relevance ECE of the first results", mean["first relevance ECE"])
    add("nDCG@10 by score", mean[NDCG])
    add("nDCG@10 by relevance", mean["relevance nDCG"])
    add(
        "most change in relevance from splitting a list", columns["split change"].max(), None, 0.001
    )
    add("90% shortlist holds the pick", mean["coverage"], 0.88)
    add("the same in the least confident fifth", mean["hard coverage"], 0.85)
    add("shortlist size in that fifth", mean["hard size"])
    add("size of MAPIE's shortlist, which is only right on average", mean["mapie"])

    for name in ("ece", "nll", "shortlist_size", "error_auroc"):
        add(name, mean[name])
        add(f"{name} of the plain softmax", mean[f"softmax {name}"])
    add("ECE above a perfect model's", mean["ece"] - mean["perfect ece"], None, 0.02)
    gain = mean["error_auroc"] - mean["softmax error_auroc"]
    add("error AUROC above the softmax's", gain, -0.005)
    for role in ROLES if job.others else ():
        add(f"{role} adapter's 90% ranges hold", mean[f"{role} ranges"], 0.87, 0.93)
    for name in (name for name in mean if name.startswith("novelty ")):
        floor = 0.93 if name == "novelty out-of-scope" else 0.97
        add(name.replace("novelty", "novelty AUROC against"), mean[name], floor)


def jobs_for(sets: list[DataSet], promise_splits: int) -> Iterator[Job]:
    texts = [data for data in sets if data.is_plain_text]
    intents = next((data for data in sets if data.file("out-of-scope")), None)
    for data in sets:
        splits = promise_splits if data.name in PROMISE_SETS else SPLITS
        if data in texts:
            others = [other for other in texts if other != data]
            yield Job(data, splits, others, intents if data.name in SCOPED_SETS else None)
        elif data.both.is_no_pick.any():
            yield Job(data, splits)
    if intents:
        yield Job(intents, promise_splits, intents=intents, rows=LABELLED_ROWS)


def the_test_itself(figures: Figures) -> None:
    for target in (0.9, 0.95):
        for name, value in simulated(target).items():
            floor = 1 - RISK if name == "pickrank kept" else None
            figures.add(f"simulated, 600 lists, at {target}: {name}", value, floor)


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--long", action="store_true", help="judge the promise on ten splits")
    arguments = flags.parse_args()
    with Figures(arguments.json) as figures:
        sets = find_sets(arguments.data, with_features=True)
        for data in sets:  # Fills the cache, or each process would encode the same texts.
            data.embedded("train", "test")
        jobs = list(jobs_for(sets, LONG_SPLITS if arguments.long else SPLITS))
        # Nothing is timed here, so two splits train at once.
        context = multiprocessing.get_context("forkserver")
        with ProcessPoolExecutor(2, context, torch.set_num_threads, (1,)) as pool:
            results = [pool.map(partial(one_split, job), range(job.splits)) for job in jobs]
            for job, splits in zip(jobs, results, strict=True):
                report(figures, job, list(splits))
        the_test_itself(figures)
