"""What the gate refuses apart from a worse order."""

from dataclasses import replace

import numpy as np
import pytest

import logs
import synthetic
from pickrank.data.encoders import EncoderPin
from pickrank.evaluation.gate import Contender, judge
from pickrank.scoring import Scorer
from pickrank.workflows.promote import _unseen_test_lists
from synthetic import read_lists

LISTS = read_lists(synthetic.records(300, seed=3))


def changed(bundle, **fields):
    return replace(bundle, manifest=bundle.manifest.model_copy(update=fields))


def with_encoder(bundle, name):
    pin = {"name": name, "revision": "0", "query_prompt": "", "candidate_prompt": ""}
    return changed(bundle, encoder=EncoderPin(**pin))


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
def test_the_same_order_with_worse_probabilities_is_refused(bundle, factor, passes):
    calibration = bundle.manifest.calibration
    worse = calibration.model_copy(update={"temperature": factor * calibration.temperature})
    verdict = judge(Scorer(changed(bundle, calibration=worse)), Scorer(bundle), LISTS)
    assert (verdict.gain, verdict.passed) == (0, passes)
    assert ("probabilities are clearly worse" in verdict.reason) != passes


def test_an_encoder_cannot_replace_ready_vectors_of_unknown_origin(bundle, in_another_space):
    candidate = Scorer(with_encoder(in_another_space, "some/encoder"))
    verdict = judge(candidate, Scorer(bundle), read_lists(rotated(synthetic.records(100, seed=3))))
    assert (verdict.passed, verdict.gain) == (False, None)
    assert "not known to come from its encoder, some/encoder" in verdict.reason


def test_an_encoder_that_made_the_champions_vectors_may_replace_them(bundle):
    assert judge(Scorer(with_encoder(bundle, "some/encoder")), Scorer(bundle), LISTS).passed


def test_another_encoder_is_refused_if_clients_send_bare_vectors(bundle):
    old, new = (Scorer(with_encoder(bundle, name)) for name in ("old/encoder", "new/encoder"))
    assert "come from old/encoder" in judge(new, old, LISTS, champions_lists=LISTS).reason


def test_ready_vectors_from_another_space_are_refused(bundle, in_another_space):
    its_own = read_lists(rotated(synthetic.records(100, seed=3)))
    verdict = judge(Scorer(in_another_space), Scorer(bundle), its_own, champions_lists=LISTS)
    assert (verdict.gain > 0, verdict.passed) == (True, False)
    assert "may use other encoders" in verdict.reason


def test_the_gate_keeps_test_lists_that_equal_training_lists(bundle):
    plans = [synthetic.plan(logs.search_log(600), split_seed=seed) for seed in (0, 1)]
    candidate, rival = (Contender(Scorer(replace(bundle, ledger=p.ledger)), 0) for p in plans)
    test = plans[0].survey.samples["test"]
    assert len(_unseen_test_lists([candidate, candidate], test)) == len(test)
    # Under another seed, nine in ten of them were fitted on.
    assert len(_unseen_test_lists([candidate, rival], test)) < len(test) / 3
