"""Whether the uncertainty is true on each test file, and what the samplers cost."""

import multiprocessing
import resource
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from mapie.classification import SplitConformalClassifier
from scipy.stats import gennorm
from sklearn.base import BaseEstimator, ClassifierMixin

from data_sets import DataSet, find_sets
from figures import Figures, best_seconds, parser
from made_up import random_lists, untrained_model
from pickrank.data.lists import EmbeddedLists
from pickrank.data.reservoir import SampleSize, sample_of
from pickrank.evaluation.calibration_quality import auroc, expected_calibration_error
from pickrank.evaluation.summary import Evaluation
from pickrank.model.model import Model
from pickrank.schema.records import ROLES
from pickrank.schema.requests import DEFAULT_COVERAGE, DEFAULT_SAMPLES, RankOptions
from pickrank.settings import Limits
from pickrank.training.calibrate import sampler_distance
from pickrank.training.objectives.adapter_objective import PickedPairs
from pickrank.training.pipeline import Plan, train_model
from pickrank.training.stages import InProcessRunner

SPLITS = range(3)
DIM, CANDIDATES = 512, 50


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
    """How often a 90% range holds a coordinate of the picked partner's vector.

    The adapter's own range is fitted for that. Serving samples another, narrower distribution,
    which is centred on the input itself.
    """
    pairs, shares = PickedPairs.of(test[np.arange(len(test))[:500]]), {}
    for role in ROLES:
        own, partner = pairs.vectors(slice(None), role)
        fitted, served = model.networks.adapter(role)(own), model.noise(own, role)
        for name, (mu, alpha, beta) in {role: fitted, f"served {role}": served}.items():
            shares[name] = float((abs(gennorm.cdf(partner, beta, mu, alpha) - 0.5) < 0.45).mean())
    return shares


def novelty_auroc(model: Model, familiar: EmbeddedLists, strange: EmbeddedLists) -> float | None:
    queries = [
        torch.from_numpy(each.queries.matrix()[each.query_of]) for each in (familiar, strange)
    ]
    novelty = model.novelty["query"](torch.cat(queries)).numpy()
    return auroc(novelty, np.repeat([0.0, 1.0], [len(familiar), len(strange)]))


def one_split(
    plan: Plan, test: EmbeddedLists, strangers: dict[str, EmbeddedLists]
) -> dict[str, float | None]:
    model = train_model(plan, InProcessRunner())
    evaluation = Evaluation.of(model, [test])
    outcomes, softmax = evaluation.calibration, evaluation.softmax_calibration.metrics()
    some = model.featurise(sample_of(test, SampleSize(12, 300)))
    return (
        dict(outcomes.metrics())
        | {f"softmax {name}": value for name, value in softmax.items()}
        | {f"{role} ranges": share for role, share in range_coverage(model, test).items()}
        | {f"novelty {n}": novelty_auroc(model, test, lists) for n, lists in strangers.items()}
        | {
            "top1": outcomes.correct.mean(),
            "perfect ece": perfect_ece(outcomes.confidence),
            "mapie": mapie_size(model, plan.samples["conformal"], test),
            "noise scale": model.calibration.noise_scale,
            "distance": sampler_distance(model, some, 512),
        }
    )


def truthfulness(figures: Figures, data: DataSet, others: list[DataSet]) -> None:
    test = data.test
    strangers = {other.name: other.test for other in others}
    if data.file("out-of-scope"):
        strangers["out-of-scope"] = data.embedded("out-of-scope")
    columns = defaultdict(list)
    for split in SPLITS:
        for name, value in one_split(data.plan(split_seed=split), test, strangers).items():
            columns[name].append(value)
    mean = {name: np.array(values, float).mean() for name, values in columns.items()}

    def add(name: str, *value_and_bounds: float | None) -> None:
        figures.add(f"{data.name}: {name}", *value_and_bounds)

    for name in ("ece", "nll", "shortlist_size", "error_auroc"):
        add(name, mean[name])
        add(f"{name} of the plain softmax", mean[f"softmax {name}"])
    add("ECE above a perfect model's", mean["ece"] - mean["perfect ece"], None, 0.02)
    # Where the first result alone is right more often, no shortlist can hold the pick less.
    add("90% shortlist holds the pick", mean["coverage"], 0.88, 0.93 if mean["top1"] < 0.88 else 1)
    add("shortlist size less MAPIE's", round(mean["shortlist_size"] - mean["mapie"], 3), None, 0)
    gain = mean["error_auroc"] - mean["softmax error_auroc"]
    add("error AUROC above the softmax's", gain, -0.005)
    for role in ROLES:
        add(f"{role} adapter's own 90% ranges hold", mean[f"{role} ranges"], 0.87, 0.93)
        add(f"{role} noise, as served: its 90% ranges hold", mean[f"served {role} ranges"])
    for name in strangers:
        floor = 0.93 if name == "out-of-scope" else 0.97
        add(f"novelty AUROC against {name}", mean[f"novelty {name}"], floor)
    add("fitted noise scale", mean["noise scale"])
    add("total variation from the exact sampler", mean["distance"], None, 0.03)


def speed(figures: Figures) -> None:
    torch.set_num_threads(1)
    model = untrained_model(DIM)
    batch = model.featurise(random_lists(np.array([CANDIDATES]), DIM)).take(torch.arange(1))
    stds = (
        model.networks.query_adapter.std(batch.queries),
        model.networks.candidate_adapter.std(batch.items),
    )
    seconds = best_seconds(
        {
            "exact": lambda: model.sampler.exact(batch, DEFAULT_SAMPLES, 0),
            "fast": lambda: [
                model.sampler.fast(batch, *stds, DEFAULT_SAMPLES, 0) for _ in range(20)
            ],
        }
    )
    figures.add("exact sampler, 50 candidates, ms", 1000 * seconds["exact"])
    figures.add("fast sampler, 50 candidates, ms", 1000 * seconds["fast"] / 20)
    figures.add("fast sampler's speed over exact", 20 * seconds["exact"] / seconds["fast"], 100)


def extra_gibibytes(candidates: int, samples: int, exact: bool) -> float:
    model = untrained_model(DIM)
    batch = model.featurise(random_lists(np.array([candidates]), DIM))
    options = RankOptions(samples=samples, exact=exact)
    model.rank(batch, options.model_copy(update={"samples": 1}))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model.rank(batch, options)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20


def memory(figures: Figures) -> None:
    limits = Limits()
    for candidates, samples, exact in [
        (limits.candidates, limits.samples, False),
        (limits.candidates, limits.exact_draws // limits.candidates, True),
        (limits.exact_draws // limits.samples, limits.samples, True),
    ]:
        # A peak can only rise, so each case needs a process of its own, forked from a small one.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            extra = pool.submit(extra_gibibytes, candidates, samples, exact).result()
        name = f"{'exact' if exact else 'fast'} sampler, {candidates} candidates × {samples}"
        figures.add(f"{name}: extra GiB", extra, at_most=1)


if __name__ == "__main__":
    # MAPIE's classes are ranks here, and few of them are ever picked.
    warnings.filterwarnings("ignore", ".*conformalization dataset has less labels")
    arguments = parser(__doc__).parse_args()
    with Figures(arguments.json) as figures:
        sets = find_sets(arguments.data)
        for data in sets:
            truthfulness(figures, data, [other for other in sets if other is not data])
        speed(figures)
        memory(figures)
