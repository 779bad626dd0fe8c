import numpy as np
import pytest
from scipy.special import softmax

import synthetic
import worlds
from pickrank import Ranker
from pickrank.sampling.draws import Spread, Vectors, draw_cosines, draw_heads_and_items


def test_the_heads_part_has_the_jackknifes_covariance_and_each_item_adds_its_own():
    by_head = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
    by_head -= by_head.mean(axis=0)
    (drawn,) = draw_heads_and_items(
        by_head[None] + np.arange(5), np.float32([[0, 1, 4]]), 20_000, 0
    )
    expected = 4 * np.cov(by_head, bias=True) + np.diag([0, 1, 4])
    np.testing.assert_allclose(np.cov(drawn), expected, atol=0.15)


def test_the_cosines_move_as_those_of_sampled_vectors_do():
    random = np.random.default_rng(0)
    vectors, stds = random.normal(size=(4, 16)) + 1, 0.02 * random.random((4, 16))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    noisy = vectors + stds * random.normal(size=(20_000, 4, 16))
    noisy /= np.linalg.norm(noisy, axis=2, keepdims=True)
    expected = np.cov(np.vecdot(noisy[:, :1], noisy[:, 1:]).T)
    sides = (Vectors(vectors[None, own], stds[None, own]) for own in (slice(1), slice(1, None)))
    np.testing.assert_allclose(
        np.cov(draw_cosines(*sides, 20_000, 0)[0]), expected, atol=0.03 * expected.max()
    )


def test_the_items_prior_is_found_from_their_picks():
    random = np.random.default_rng(0)
    shown = np.array([random.choice(300, 5, replace=False) for _ in range(6000)])
    utility = (0.5 * random.normal(size=300))[shown] + random.gumbel(size=shown.shape)
    picks, if_new = softmax(1e6 * utility, axis=1).ravel(), np.full(shown.size, 0.2)
    fitted = Spread().with_prior(shown.ravel(), picks, if_new, if_new)
    assert fitted.item_variance == pytest.approx(0.25, rel=0.3)


def test_the_intervals_hold_the_true_chance_and_narrow_with_showings():
    world = worlds.Appeals(0)
    (records, trained_on, _), (test, shown, truth) = world.lists(1500, 0), world.lists(400, 1)
    ranker = Ranker(synthetic.fit(records, hidden_dim=64, learning_rate=0.003))
    replies = ranker.rank_many({"candidates": record["candidates"]} for record in test)
    results = [each for reply in replies for each in sorted(reply.results, key=lambda r: r.index)]
    low, high = np.array([result.probability_interval for result in results]).T
    is_held = (low <= truth.ravel()) & (truth.ravel() <= high)
    is_rare = np.bincount(trained_on.ravel(), minlength=600)[shown.ravel()] < 5
    assert 0.8 < is_held.mean() < 0.97
    assert is_held[is_rare].mean() > 0.75
    stds = np.array([result.score_std for result in results])
    assert stds[is_rare].mean() > 1.3 * stds[~is_rare].mean()
