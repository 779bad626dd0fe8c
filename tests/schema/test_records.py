from synthetic import read_lists


def test_ids_are_strings():
    candidates = [{"id": "007", "text": "a"}, {"id": 7, "text": "b"}, "c"]
    lists = read_lists([{"query": "q", "candidates": candidates, "chosen": ["7", 2]}])
    assert list(lists.ids) == ["007", "7", "2"]
    assert list(lists.labels) == [0, 1, 1]
