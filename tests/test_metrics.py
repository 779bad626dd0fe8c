import os
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from pickrank.evaluation.calibration_quality import auroc, expected_calibration_error
from pickrank.evaluation.ranking_metrics import ranking_metrics


def measure(*lists):
    """Each list is (scores, labels)."""
    scores, labels = (np.concatenate(column).astype(float) for column in zip(*lists, strict=True))
    list_of = np.repeat(np.arange(len(lists)), [len(each) for each, _ in lists])
    return ranking_metrics(scores, labels, list_of)


def random_lists(count, top_label):
    rng = np.random.default_rng(0)
    lists = []
    for size in rng.integers(2, 30, count):
        labels = rng.integers(1, top_label + 1, size) * (rng.random(size) < 0.2)
        labels[rng.integers(size)] = top_label
        lists.append((rng.normal(size=size) - 100, labels))
    return lists


@pytest.mark.slow
@pytest.mark.parametrize("top_label", [1, 3])
def test_metrics_agree_with_ranx(top_label):
    os.environ["NUMBA_DISABLE_JIT"] = "1"  # Compiling would take a minute.
    import ranx

    lists = {f"q{at:03}": each for at, each in enumerate(random_lists(60, top_label))}
    relevance = {
        name: {f"d{at}": int(label) for at, label in enumerate(labels) if label}
        for name, (_, labels) in lists.items()
    }
    run = {
        name: {f"d{at}": score for at, score in enumerate(scores)}
        for name, (scores, _) in lists.items()
    }
    ours = measure(*lists.values())
    for name, theirs in [("ndcg@10", "ndcg@10"), ("mrr", "mrr"), ("top1", "precision@1")]:
        expected = ranx.evaluate(ranx.Qrels(relevance), ranx.Run(run), theirs, return_mean=False)
        np.testing.assert_allclose(ours[name], expected)


def test_lists_of_negative_scores_measure_the_same_together_as_alone():
    lists = random_lists(20, 2)
    for name, together in measure(*lists).items():
        np.testing.assert_allclose(together, [measure(each)[name][0] for each in lists])


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=4))
def test_ties_get_the_mean_over_all_their_orders(candidates):
    scores, labels = map(np.array, zip(*candidates, (1, 1), strict=True))
    broken = [(scores + np.array(order) / 10, labels) for order in permutations(range(len(scores)))]
    every_order = measure(*broken)
    for name, tied in measure((scores, labels)).items():
        assert tied[0] == pytest.approx(every_order[name].mean())


def test_auroc_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    scores, positive = rng.integers(0, 9, 200), (rng.random(200) < 0.3).astype(float)
    assert auroc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))
    assert auroc(scores, np.zeros(200)) is None


def test_calibration_error_uses_bins_of_equal_count():
    confidence = np.linspace(0.5, 0.69, 20)
    correct = np.tile([1.0, 0.0], 10)
    assert expected_calibration_error(confidence, correct) == pytest.approx(0.595 - 0.5)
    correct = np.repeat([0.0, 1.0], 10)
    assert expected_calibration_error(confidence, correct) == pytest.approx((0.545 + 0.355) / 2)
