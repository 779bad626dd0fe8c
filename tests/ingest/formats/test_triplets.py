from common import as_read, problems_in, unused_in


def test_a_positive_among_the_negatives_is_dropped_and_counted():
    rows = [{"anchor": "cut", "positive": "saw", "negative_1": "awl", "negative_2": "saw"}]
    assert as_read(rows) == [("cut", ["saw", "awl"], [1, 0])]
    assert problems_in(rows) == {"pick_among_negatives": (1, "record 1")}


def test_flagembeddings_names_need_no_flag():
    rows = [{"query": "cut", "pos": ["saw", "axe"], "neg": ["awl"], "neg_scores": [0.5]}]
    assert as_read(rows) == [("cut", ["saw", "axe", "awl"], [1, 1, 0])]
    assert list(unused_in(rows)) == ["neg_scores"]
