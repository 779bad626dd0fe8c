"""`Model.rank`, on many lists at once."""

from copy import deepcopy
from dataclasses import asdict

import numpy as np
import pytest
import torch

import synthetic
from pickrank.evaluation.summary import Evaluation
from pickrank.nn.batch import MICRO_BATCH_CANDIDATES
from pickrank.ranker import Ranker
from pickrank.schema.requests import RankOptions

PER_CANDIDATE = ("scores", "probabilities", "score_stds", "rank_intervals", "probability_intervals")
PER_LIST = ("shortlist_sizes", "query_stds", "novelty")


def awkward_records():
    """Lists of many lengths, among them lists of one, and lists that repeat an item."""
    records = synthetic.records(40, seed=6, lengths=(1, 7))
    for record in records[::3]:
        record["candidates"].append(record["candidates"][0] | {"id": "copy"})
    return records


@pytest.mark.parametrize("exact", [False, True])
def test_other_lists_in_the_batch_change_a_number_only_by_rounding(model, exact):
    options = RankOptions(exact=exact, seed=3)
    lists = synthetic.embedded(awkward_records())
    together = model.rank(model.featurise(lists), options, for_reply=True)
    alone = [
        model.rank(model.featurise(lists[row]), options, for_reply=True)
        for row in np.arange(40)[:, None]
    ]
    for name in (*PER_CANDIDATE, *PER_LIST):
        expected = np.concatenate([getattr(ranking, name) for ranking in alone])
        # A score near 0 is a difference of terms as large as the largest score.
        rounding = 1e-4 + 1e-5 * np.nan_to_num(expected).max()
        np.testing.assert_allclose(getattr(together, name), expected, 1e-4, rounding, err_msg=name)


def test_a_batch_of_several_micro_batches_keeps_the_order_of_its_lists(model):
    lists = synthetic.embedded(synthetic.records(900, seed=6, lengths=(5, 7)))
    assert len(lists.ids) > 2 * MICRO_BATCH_CANDIDATES
    forwards = model.rank(model.featurise(lists))
    backwards = model.rank(model.featurise(lists[np.arange(900)[::-1]]))
    np.testing.assert_allclose(forwards.confidence, backwards.confidence[::-1], rtol=1e-4)


def test_ranking_changes_neither_the_batch_nor_the_next_ranking(model):
    batch = model.featurise(synthetic.embedded(awkward_records()))
    before, random_state = deepcopy(batch), torch.get_rng_state()
    first, second = model.rank(batch), model.rank(batch)
    np.testing.assert_equal(asdict(first), asdict(second))
    torch.testing.assert_close(asdict(batch), asdict(before), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_evaluation_measures_the_numbers_that_replies_give(model):
    records = synthetic.records(30, seed=6)
    measured = Evaluation.of(model, [synthetic.embedded(records)]).table
    for row, record in enumerate(records):
        reply = Ranker(model).rank(record["query"], record["candidates"])
        (pick,) = (result for result in reply.results if [result.id] == record["chosen"])
        assert measured["model/confidence"][row] == pytest.approx(
            reply.uncertainty.confidence, rel=1e-4
        )
        assert np.exp(-measured["model/nll"][row]) == pytest.approx(pick.probability, rel=1e-4)
        assert measured["model/coverage"][row] == (pick.id in reply.uncertainty.shortlist)


def test_no_lists_give_an_empty_ranking(model):
    no_lists = synthetic.embedded(synthetic.records(1))[np.arange(0)]
    assert model.rank(model.featurise(no_lists)).confidence.tolist() == []
