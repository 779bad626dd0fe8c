import math

import pytest

import synthetic
from pickrank.signals.words import Words


def lists_of(query, texts):
    def item(text):
        return {"text": text, "embedding": [1, 0]}

    return synthetic.embedded([{"query": item(query), "candidates": list(map(item, texts))}])


def test_bm25_and_the_numbers():
    lists = lists_of("Saw 2.0", ["saw saw 2", "awl 3", "axe"])
    words = Words().fit(lists)
    values = words.compute(lists, {}).numpy() * words.spreads + words.means
    # Each word is in one of the three texts, whose mean length is 2.
    rarity, saturation = math.log(1 + 2.5 / 1.5), 1.2 * (0.25 + 0.75 * 3 / 2)
    bm25 = rarity * (2 / (2 + saturation) + 1 / (1 + saturation))
    assert values[:, 0] == pytest.approx([math.log1p(bm25), 0, 0], abs=1e-5)
    shared, only_in_query, only_in_text = values[:, 6:9].round(4).T.tolist()
    assert (shared, only_in_query, only_in_text) == ([1, 0, 0], [0, 1, 1], [0, 1, 0])


def test_a_vector_without_its_text_gets_the_mean_and_a_note():
    words, bare = Words().fit(lists_of("saw", ["saw", "awl"])), lists_of("saw", [None, "awl"])
    assert not words.compute(bare, {})[0].any()
    assert "vectors come with texts" in words.notes(bare)[0]
