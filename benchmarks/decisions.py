"""What `uncertainty.py` measures of decisions: the promised precision, `no_pick` and relevance."""

import warnings

import numpy as np
from mapie.risk_control import BinaryClassificationController
from scipy.special import expit, logit

from pickrank.calibration.promise import RISK, Promise
from pickrank.data.lists import EmbeddedLists
from pickrank.evaluation.ranking_metrics import NDCG, ranking_metrics
from pickrank.evaluation.statistics import expected_calibration_error
from pickrank.evaluation.summary import USUAL_TARGETS, Evaluation
from pickrank.model.decisions import least_sureness
from pickrank.model.model import Model
from pickrank.schema.requests import SCORES_ONLY, RankOptions

Measured = dict[str, float | None]


def hindsight_share(correct: np.ndarray, chances: np.ndarray, target: float) -> float:
    """The most that any threshold on the chances answers at that precision, on these very lists."""
    right = correct[np.argsort(-chances)].cumsum()
    answered = np.arange(1, len(right) + 1)
    return float(answered[right >= target * answered].max(initial=0) / len(right))


def of_decisions(model: Model, evaluation: Evaluation, test: EmbeddedLists) -> Measured:
    """`test` has the evaluation's lists, in the order that it has them: the no-picks first."""
    ranking, measured = (
        model.rank(model.featurise(test), RankOptions(samples=1), for_reply=True),
        {},
    )
    # Hindsight may answer novel queries too.
    chances = ranking.chances
    for target in USUAL_TARGETS:
        row = evaluation.decision_row(target)
        measured[f"answered {target}"] = row["answered"]
        measured[f"precision {target}"] = row["precision"]
        measured[f"kept {target}"] = float((row["precision"] or 1) >= target)
        measured[f"hindsight {target}"] = hindsight_share(
            evaluation.table["correct"], chances, target
        )
    if no_pick := evaluation.summary()["no_pick"]:
        measured |= {"no_pick AUROC": no_pick["auroc"], "no_pick ECE": no_pick["ece"]}

    outcomes = evaluation.table.picks
    least_sure = outcomes["model/confidence"].argsort()[: len(outcomes) // 5]
    chosen, relevance = test.with_choice(), ranking.relevance[test.offers_choice[test.list_of]]
    return measured | {
        "hard coverage": outcomes["model/coverage"][least_sure].mean(),
        "hard size": outcomes["model/shortlist_size"][least_sure].mean(),
        "relevance ECE": expected_calibration_error(ranking.relevance, test.picked),
        "first relevance ECE": expected_calibration_error(
            ranking.relevance[ranking.firsts], test.picked[ranking.firsts]
        ),
        "relevance nDCG": ranking_metrics(relevance, chosen.labels, chosen.list_of)[NDCG].mean(),
        "split change": split_change(model, test[np.arange(100)]),
    }


def split_change(model: Model, lists: EmbeddedLists) -> float:
    """The most that any relevance changes when each list is sent as two halves."""
    halves = 2 * lists.list_of + (lists.positions >= lists.lengths[lists.list_of] // 2)
    twice = lists[np.repeat(np.arange(len(lists)), 2)]
    kept = np.flatnonzero(
        (twice.positions >= twice.lengths[twice.list_of] // 2) == twice.list_of % 2
    )
    columns = {
        name: values if len(values) == len(twice) else values[kept]
        for name, values in twice.columns.items()
    }
    changes = {"item_of": twice.item_of[kept], "lengths": np.bincount(halves), "columns": columns}
    whole, split = (
        model.rank(model.featurise(each), SCORES_ONLY, for_reply=True).relevance
        for each in (lists, EmbeddedLists.of(twice, **changes))
    )
    return float(np.abs(whole - split).max())


def of_strangers(model: Model, strangers: EmbeddedLists) -> Measured:
    """Out-of-scope queries, with the candidates that the model would be asked about."""
    batch = model.featurise(strangers)
    ranking = model.within_scope(model.rank(batch, RankOptions(samples=1), True), strangers, batch)
    return {
        "strangers answered": (
            ranking.sureness >= least_sureness(model, 0.95)[ranking.kinds]
        ).mean(),
        "strangers irrelevant": (
            np.maximum.reduceat(ranking.relevance, ranking.starts) <= 0.5
        ).mean(),
    }


def simulated(target: float, lists: int = 600, data_sets: int = 1_000) -> Measured:
    """Thresholds from made-up lists, on which the model is overconfident, judged by the truth."""
    random = np.random.default_rng(0)
    traffic = np.sort(random.beta(3, 0.6, 200_000))[::-1]

    def truth(sureness: np.ndarray) -> np.ndarray:
        return expit(logit(sureness) - 0.3)

    true_precision = truth(traffic).cumsum() / np.arange(1, len(traffic) + 1)
    counts: dict[str, list[int]] = {"pickrank": [], "MAPIE": []}
    for number in range(data_sets):
        sureness = random.choice(traffic, lists)
        correct = (random.random(lists) < truth(sureness)).astype(float)
        thresholds = {"pickrank": Promise.fit(sureness, correct).threshold(target).sureness}
        if number < data_sets // 5:  # It is slow.
            thresholds["MAPIE"] = mapie_threshold(sureness, correct, target)
        for name, threshold in thresholds.items():
            counts[name].append(int((traffic >= (threshold or 2)).sum()))
    measured: Measured = {}
    for name, answered in counts.items():
        is_kept = [not count or true_precision[count - 1] >= target for count in answered]
        measured |= {
            f"{name} kept": np.mean(is_kept),
            f"{name} answered": np.mean(answered) / len(traffic),
        }
    return measured


def mapie_threshold(sureness: np.ndarray, correct: np.ndarray, target: float) -> float | None:
    def both_classes(chances: np.ndarray) -> np.ndarray:
        return np.column_stack([1 - chances, chances])

    controller = BinaryClassificationController(both_classes, "precision", target, 1 - RISK)
    with warnings.catch_warnings(action="ignore"):  # Of a target that it cannot show.
        controller.calibrate(sureness[:, None], correct.astype(int))
    return min(controller.valid_predict_params, default=None)
