import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synthetic
import worlds
from pickrank.ingest.reader import Reader
from pickrank.model.item_changes import with_items
from pickrank.model.rare_items import Floor


def raised(scores, bases, is_rare, clear_lead=1e9):
    tallies = np.where(np.array(is_rare)[:, None], 0, [[99, 99]])
    floor = Floor(picks=5, showings=10, clear_lead=clear_lead)
    return floor.under(np.float32(scores), np.float32(bases), tallies, np.zeros(len(scores), int))


@given(
    st.permutations(range(7)),
    st.permutations(range(7)),
    st.lists(st.booleans(), min_size=7, max_size=7),
)
def test_a_rare_item_ranks_no_lower_than_by_the_base_and_the_others_keep_their_scores(
    scores, bases, is_rare
):
    after, is_rare = raised(scores, bases, is_rare), np.array(is_rare)
    assert (after.argsort().argsort() >= np.array(bases))[is_rare].all()
    assert (after >= scores).all()
    assert after[~is_rare] == pytest.approx(np.array(scores)[~is_rare], abs=0.01)


def test_a_clear_lead_keeps_first_place_unless_the_base_is_sure_too():
    arguments = [9, 3, 2, 0], [0, 0.5, 1, 1.5], [False, False, False, True]
    assert (-raised(*arguments, clear_lead=7)).argsort().tolist() == [3, 0, 1, 2]
    assert (-raised(*arguments, clear_lead=5)).argsort().tolist() == [0, 3, 1, 2]
    arguments[1][-1] = 5
    assert (-raised(*arguments, clear_lead=5)).argsort().tolist() == [3, 0, 1, 2]


@pytest.mark.parametrize("rows", [2, 0, None], ids=["two rows", "no row", "added later"])
def test_a_category_with_few_rows_is_found_as_often_as_by_the_base(rows):
    world = worlds.Routing(8, spread=1.2, blur=1)
    classes = np.repeat(np.arange(8), [80] * 7 + [rows or 0])
    catalogue = world.catalogue(7 if rows is None else 8)
    model = synthetic.fit(world.records(classes, 0), catalogue=catalogue, adapter_epochs=0)
    model = with_items(model, Reader({"catalogue": world.catalogue()}).catalogue)

    def top1(classes):
        records = [r | {"candidates": world.catalogue()} for r in world.records(classes, 99)]
        summary = synthetic.measure(model, records)
        return summary["model"]["top1"], summary["base"]["top1"]

    ours, base = top1(np.full(300, 7))
    assert ours > base - 0.03
    ours, base = top1(np.arange(700) % 7)
    assert ours > base + 0.03
