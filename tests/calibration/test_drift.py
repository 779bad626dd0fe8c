import numpy as np

from pickrank.calibration.drift import start_of_present

TIMES = np.arange(2000.0)


def start(chances, seed, times=TIMES):
    correct = 1.0 * (np.random.default_rng(seed).random(2000) < chances)
    return start_of_present(times, correct, np.full(2000, 0.8))


def test_a_steady_log_is_seldom_cut():
    assert np.mean([start(0.8, seed) > 0 for seed in range(200)]) < 0.06


def test_a_fall_in_the_newest_lists_is_found_and_a_rise_is_not():
    assert start(np.where(TIMES > 1400, 0.65, 0.8), 0) == 1500
    assert start(np.where(TIMES > 1400, 0.95, 0.8), 0) == -np.inf


def test_undated_lists_are_never_cut():
    assert start(np.where(TIMES > 1400, 0.5, 0.8), 0, TIMES * np.nan) == -np.inf
