import numpy as np

from pickrank.data.row_cache import RowCache


def test_only_new_rows_are_computed_and_a_full_cache_starts_again():
    cache, computed = RowCache(), []

    def rows(keys, width=3):
        def compute(places):
            computed.extend(keys[at] for at in places)
            return np.array([[keys[at][0]] * width for at in places], np.float32)

        return cache.rows(keys, compute)[:, 0].tolist()

    assert rows([b"b", b"a"]) == [98, 97]
    assert rows([b"c", b"a", b"b"]) == [99, 97, 98]
    assert computed == [b"a", b"b", b"c"]
    keys = [bytes([n]) for n in range(40)]
    assert rows(keys, width=2**18) == list(range(40))
    assert len(cache) < 40
