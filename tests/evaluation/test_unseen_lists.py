from dataclasses import replace

import numpy as np
import pytest

import logs
import synthetic
from common import FRESH_RECORDS
from pickrank.data.keys import ListKeys
from pickrank.data.splits import TEST, Splitter
from pickrank.evaluation.unseen_lists import unseen_by, unseen_test_lists
from pickrank.schema.replies import ModelIdentity
from synthetic import read_lists


def test_other_data_loses_the_training_lists_that_cannot_be_there_by_chance(model):
    keys = ListKeys.of([read_lists(synthetic.records(200) + synthetic.records(50, seed=3))])
    is_unseen = unseen_by(model, keys, may_be_its_data=False)
    assert is_unseen[:200].tolist() == (Splitter()(keys)[:200] == TEST).tolist()
    assert is_unseen[200:].all()


def test_the_gate_keeps_test_lists_that_equal_training_lists(model, caplog):
    plans = [synthetic.plan(logs.search_log(800), split=by) for by in ("auto", "group")]
    candidate, rival = (replace(model, ledger=p.ledger) for p in plans)
    test = plans[0].samples["test"]
    assert len(unseen_test_lists(candidate, candidate, test)) == len(test)
    # A champion that held out whole queries was fitted on most of them.
    assert len(unseen_test_lists(candidate, rival, test[np.arange(40)])) < 20
    assert "favours the champion" not in caplog.text
    assert len(unseen_test_lists(candidate, rival, test)) == len(test)
    assert "favours the champion" in caplog.text


def registered_at(seconds, trained):
    return replace(trained, identity=ModelIdentity(name="shop", version="1", created=seconds))


def keys_of(records):
    return ListKeys.of([read_lists(records)])


@pytest.mark.slow
def test_a_model_split_by_time_is_judged_only_on_newer_lists():
    records = [record | {"timestamp": 1e9 + n} for n, record in enumerate(FRESH_RECORDS[:100])]
    model = registered_at(2e9, synthetic.fit(records, split="time", epochs=0))
    assert unseen_by(model, keys_of(records), False).tolist() == [False] * 90 + [True] * 10


@pytest.mark.slow
def test_a_training_list_dated_far_ahead_does_not_rule_out_later_ones():
    records = [record | {"timestamp": 1e9 + n} for n, record in enumerate(FRESH_RECORDS[:100])]
    parent = synthetic.fit([r | {"timestamp": 4e9} for r in FRESH_RECORDS[100:]], epochs=0)
    model = registered_at(1e9 + 100, synthetic.fit(records, parent, split="time", epochs=0))
    later = [FRESH_RECORDS[0] | {"timestamp": moment} for moment in (1e9, 1e9 + 101, 4e9)]
    assert unseen_by(model, keys_of(later), False).tolist() == [False, True, False]
