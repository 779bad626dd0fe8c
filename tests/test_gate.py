"""What the gate refuses apart from a worse order."""

from dataclasses import replace

import numpy as np
import pytest

import logs
import synthetic
from pickrank.data.keys import ListKeys
from pickrank.data.splits import TEST, Splitter
from pickrank.encoders.pins import EncoderPin
from pickrank.evaluation.gate import judge
from pickrank.evaluation.unseen_lists import unseen_by, unseen_test_lists
from synthetic import read_lists

LISTS = read_lists(synthetic.records(300, seed=3))


def changed(model, **fields):
    return replace(model, manifest=model.manifest.model_copy(update=fields))


def with_encoder(model, name):
    pin = {"name": name, "revision": "0", "query_prompt": "", "candidate_prompt": ""}
    return changed(model, encoder=EncoderPin(**pin))


def rotated(records):
    """As another encoder of the same length would have embedded them."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(synthetic.DIM,) * 2))[0]

    def moved(item):
        return item | {"embedding": (rotation @ item["embedding"]).tolist()}

    return [
        r | {"query": moved(r["query"]), "candidates": list(map(moved, r["candidates"]))}
        for r in records
    ]


@pytest.fixture(scope="module")
def in_another_space():
    return synthetic.fit(rotated(synthetic.records(800)), adapter_epochs=0)


@pytest.mark.parametrize(("factor", "passes"), [(1.02, True), (4, False), (1 / 4, False)])
def test_the_same_order_with_worse_probabilities_is_refused(model, factor, passes):
    calibration = model.manifest.calibration
    worse = calibration.model_copy(update={"temperature": factor * calibration.temperature})
    verdict = judge((changed(model, calibration=worse)), (model), LISTS)
    assert (verdict["gain"], verdict["passed"]) == (0, passes)
    assert ("probabilities are clearly worse" in verdict["reason"]) != passes


def test_a_champion_that_knows_little_is_not_saved_by_its_calibration(model):
    calibration = model.manifest.calibration
    too_sure = calibration.model_copy(update={"temperature": calibration.temperature / 2.5})
    candidate = changed(model, calibration=too_sure)
    champion = synthetic.fit(synthetic.records(1000), epochs=0, adapter_epochs=0)
    verdict = judge(candidate, champion, read_lists(synthetic.records(1000, seed=3)))
    assert verdict["metrics"]["candidate"]["ece"] > verdict["metrics"]["champion"]["ece"] + 0.05
    assert verdict["passed"]


def test_an_encoder_cannot_replace_ready_vectors_of_unknown_origin(model, in_another_space):
    candidate = with_encoder(in_another_space, "some/encoder")
    verdict = judge(candidate, (model), read_lists(rotated(synthetic.records(100, seed=3))))
    assert (verdict["passed"], verdict["gain"]) == (False, None)
    assert "not known to come from its encoder, some/encoder" in verdict["reason"]


def test_an_encoder_that_made_the_champions_vectors_may_replace_them(model):
    assert judge((with_encoder(model, "some/encoder")), (model), LISTS)["passed"]


def test_another_encoder_is_refused_if_clients_send_bare_vectors(model):
    old, new = ((with_encoder(model, name)) for name in ("old/encoder", "new/encoder"))
    assert "come from old/encoder" in judge(new, old, LISTS, champions_lists=LISTS)["reason"]
    # Without the champion's test lists, nothing shows that they do not.
    assert "(if any do) come from old/encoder" in judge(new, old, LISTS)["reason"]


@pytest.mark.parametrize("is_continued", [False, True])
def test_ready_vectors_from_another_space_are_refused(model, in_another_space, is_continued):
    candidate = in_another_space
    if is_continued:
        candidate = synthetic.fit(rotated(synthetic.records(800)), model, adapter_epochs=0)
    its_own = read_lists(rotated(synthetic.records(100, seed=3)))
    verdict = judge((candidate), (model), its_own, champions_lists=LISTS)
    assert (verdict["gain"] > 0, verdict["passed"]) == (True, False)
    assert "may use other encoders" in verdict["reason"]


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
