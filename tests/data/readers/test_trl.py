from common import problems_in
from synthetic import read_lists


def test_an_implicit_prompt_mangles_no_text():
    lists = read_lists([{"chosen": "Go to Rome", "rejected": "Go to Rome now"}])
    assert [*lists.queries.texts, *lists.items.texts] == ["Go to", "Rome", "Rome now"]
    found = problems_in([{"chosen": "Rome", "rejected": "Oslo"}, {"chosen": "a", "rejected": "a"}])
    assert found["broken_record"][1].startswith("record 1: has no `prompt`")
    assert found["no_difference"] == (1, "record 2")
