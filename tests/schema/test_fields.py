import base64

import numpy as np

from synthetic import read_lists


def test_base64_and_any_scale_give_the_same_vector():
    packed = base64.b64encode(np.array([3, -4], "<f4").tobytes()).decode()
    candidates = [{"embedding": packed}, [3e300, -4e300], [3e-300, -4e-300]]
    lists = read_lists([{"query": [3, -4], "candidates": candidates}])
    np.testing.assert_allclose(lists.items.matrix()[lists.item_of], [[0.6, -0.8]] * 3, rtol=1e-6)
