import numpy as np
import pytest

from pickrank.calibration.drift import like_the_newest

TIMES = np.arange(2000.0)


def kept(chances, seed, times=TIMES, confidence=0.8):
    correct = 1.0 * (np.random.default_rng(seed).random(2000) < chances)
    return like_the_newest(times, correct, np.zeros(2000) + confidence)


def test_a_steady_log_is_seldom_cut():
    assert np.mean([not kept(0.8, seed).all() for seed in range(200)]) < 0.06


def test_a_fall_in_the_newest_lists_is_found_and_a_rise_is_not():
    assert TIMES[kept(np.where(TIMES > 1400, 0.65, 0.8), 0)].min() == 1500
    assert kept(np.where(TIMES > 1400, 0.95, 0.8), 0).all()


def test_newest_lists_that_are_only_harder_keep_old_ones_in_the_same_mix():
    chances = np.random.default_rng(1).random(2000) ** np.where(TIMES >= 1500, 0.7, 0.35)
    is_kept = kept(chances, 0, confidence=chances)
    assert is_kept[1500:].all()
    assert is_kept.sum() > 1.5 * 500
    assert chances[is_kept].mean() == pytest.approx(chances[1500:].mean(), abs=0.04)


def test_undated_lists_are_never_cut():
    assert kept(np.where(TIMES > 1400, 0.5, 0.8), 0, TIMES * np.nan).all()
