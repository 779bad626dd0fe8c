import os
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pickrank.evaluation.ranking_metrics import ranking_metrics


def measure(*lists):
    """Each list is (scores, labels)."""
    scores = np.concatenate([scores for scores, _ in lists]).astype(float)
    labels = np.concatenate([labels for _, labels in lists]).astype(float)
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
    # With "-l3", only a grade of 3 is relevant.
    names = {"ndcg@10": "ndcg@10", "mrr": f"mrr-l{top_label}", "top1": f"precision@1-l{top_label}"}
    for name, theirs in names.items():
        expected = ranx.evaluate(ranx.Qrels(relevance), ranx.Run(run), theirs, return_mean=False)
        np.testing.assert_allclose(ours[name], expected)


def test_the_best_grade_is_the_pick():
    measured = measure(([3, 2, 1], [1, 2, 3]), ([3, 2, 1], [2, 1, 0]))
    assert measured["top1"].tolist() == [0, 1]
    assert measured["mrr"].tolist() == pytest.approx([1 / 3, 1])


def test_lists_of_negative_scores_measure_the_same_together_as_alone():
    lists = random_lists(20, 2)
    for name, together in measure(*lists).items():
        np.testing.assert_allclose(together, [measure(each)[name][0] for each in lists])


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=4))
def test_ties_get_the_mean_over_all_their_orders(candidates):
    with_a_pick = [*candidates, (1, 1)]
    scores = np.array([score for score, _ in with_a_pick])
    labels = np.array([label for _, label in with_a_pick])
    broken = [(scores + np.array(order) / 10, labels) for order in permutations(range(len(scores)))]
    every_order = measure(*broken)
    for name, tied in measure((scores, labels)).items():
        assert tied[0] == pytest.approx(every_order[name].mean())
