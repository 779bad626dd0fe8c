import numpy as np
from scipy.stats import rankdata

from pickrank.data.embedding import embed_lists
from pickrank.signals.standing import Standing
from synthetic import read_lists


def test_ranks_are_scipys_and_a_missing_value_does_not_count():
    prices = [[3, 1, 3, None, 7], [5], [2, 2]]
    records = [{"candidates": [{"features": {"price": p}} for p in each]} for each in prices]
    lists = embed_lists(read_lists(records), None, None)
    ranks, gaps = Standing().fit(lists).compute(lists, {}).numpy().T
    expected = 3 * ((rankdata([3, 1, 3, 7]) - 0.5) / 4 - 0.5)
    np.testing.assert_allclose(ranks, [*np.insert(expected, 3, 0), 0, 0, 0])
    assert np.sign(gaps).tolist() == [-1, -1, -1, 0, 1, 0, 0, 0]
