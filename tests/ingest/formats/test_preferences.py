import pytest

from synthetic import read_lists


def said(role, content):
    return [{"role": role, "content": content}]


@pytest.mark.parametrize(
    "rows",
    [
        [{"prompt": "Best mug:", "chosen": "red cup", "rejected": "red cap"}],
        [{"chosen": "Best mug: red cup", "rejected": "Best mug: red cap"}],
        [
            {"prompt": said("user", "Best mug:"), "chosen": said("assistant", "red cup")}
            | {"rejected": said("assistant", "red cap")}
        ],
        [
            {"chosen": said("user", "Best mug:") + said("assistant", "red cup")}
            | {"rejected": said("user", "Best mug:") + said("assistant", "red cap")}
        ],
        [
            {"prompt": "Best mug:", "completion": "red cup", "label": True},
            {"prompt": "Best mug:", "completion": "red cap", "label": False},
        ],
        [{"anchor": "Best mug:", "positive": "red cup", "negative": "red cap"}],
    ],
)
def test_pairs_and_triplets(rows):
    lists = read_lists(rows)
    whole = [f"{lists.queries.texts[0]} {text}" for text in lists.items.texts[lists.item_of]]
    assert whole == ["Best mug: red cup", "Best mug: red cap"]
    assert list(lists.labels) == [1, 0]
