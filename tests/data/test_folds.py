"""No list's signals hold its own pick, or a later one."""

import random

import numpy as np
import pytest
import torch

import shoppers
import synthetic
from pickrank.data.folds import hiding
from pickrank.data.lists import EmbeddedLists
from pickrank.signals.counts import Counts
from pickrank.signals.featurise import featurise


def signals_by_list(records, **keys):
    """The signals of each list that is not a test list, as training computes them."""
    plan = synthetic.plan([r | {"query_id": n} for n, r in enumerate(records)], **keys)
    parts = [part for name, subset in plan.subsets.items() if name != "test" for part in subset]
    lists = hiding(EmbeddedLists.joined(parts), 0)
    signals = featurise(lists, plan.manifest.base, plan.manifest.signals).signals
    names = {signal.name for signal in plan.manifest.signals}
    return dict(
        zip(map(int, lists.query_ids), signals.split(lists.lengths.tolist()), strict=True)
    ), names


def with_other_pick(record, seed):
    return record | {"chosen": [random.Random(seed).choice(record["candidates"])["id"]]}


def test_shuffling_the_futures_picks_changes_no_earlier_lists_signals():
    records, now = shoppers.records(900), 500
    shuffled = records[:now] + [with_other_pick(r, n) for n, r in enumerate(records[now:])]
    before, names = signals_by_list(records, catalogue=shoppers.CATALOGUE)
    after, _ = signals_by_list(shuffled, catalogue=shoppers.CATALOGUE)
    assert names >= {"fields", "standing", "counts", "memory", "history"}
    # The two lists at `now` have changed picks themselves, which must not show either.
    for number in before.keys() & after.keys() & set(range(now + 2)):
        torch.testing.assert_close(before[number], after[number], rtol=0, atol=1e-5)
    assert not torch.allclose(before[max(before)], after[max(before)])


def test_an_undated_lists_own_pick_changes_none_of_its_signals():
    records = [record | {"group": n} for n, record in enumerate(synthetic.records(300))]
    before, _ = signals_by_list(records)
    number = min(before)
    loser = next(
        c["id"] for c in records[number]["candidates"] if [c["id"]] != records[number]["chosen"]
    )
    records[number] |= {"chosen": [loser]}
    after, _ = signals_by_list(records)
    torch.testing.assert_close(before[number], after[number], rtol=0, atol=1e-5)
    assert any(not torch.allclose(before[other], after[other]) for other in before)


@pytest.mark.parametrize("repeats_old_lists", [False, True])
def test_a_continued_model_counts_each_list_once(shop, repeats_old_lists):
    new = shoppers.records(300, seed=1, start=shoppers.START + 10**6)
    records = shoppers.records(2500) * repeats_old_lists + new
    plan = synthetic.plan(records, shop, catalogue=shoppers.CATALOGUE)
    not_for_the_gate = np.count_nonzero(plan.ledger.splits != 4)
    assert plan.manifest.signal(Counts).table.values[:, 1].sum() == not_for_the_gate
