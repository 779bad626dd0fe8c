from dataclasses import replace

import pytest
import torch

import synthetic
import worlds
from common import Stored
from pickrank import InputError, Ranker
from pickrank.encoders.pins import EncoderPin
from pickrank.ingest.reader import Reader
from pickrank.system.storage import Location
from pickrank.training.objectives.adapter_objective import PickedPairs
from pickrank.training.refreshing import recalibrated
from synthetic import measure


def test_recalibrating_takes_no_other_encoders_vectors(model, tmp_path):
    def pin(name):
        return EncoderPin(name=name, revision="0", query_prompt="", candidate_prompt="")

    records = synthetic.records(30)
    ours = replace(model, manifest=model.manifest.model_copy(update={"encoder": pin("ours")}))
    sources = [
        Stored(replace(synthetic.read_lists(records), encoder=pin(name)))
        for name in ("ours", "theirs")
    ]
    with pytest.raises(InputError, match="its vector belongs with theirs"):
        recalibrated(ours, Reader().dataset(sources, Location.of(tmp_path / "spill")))


def test_a_fit_that_ends_at_its_bound_says_so(caplog):
    """The base score is highest for the first candidate, and the last is always picked."""
    records = synthetic.labelled(*([0, 0, 1] for _ in range(100)))
    for record in records:
        for position, candidate in enumerate(record["candidates"]):
            candidate["base_score"] = -position
    synthetic.fit(records, epochs=0, adapter_epochs=0)
    assert "the scale of base_score ended at its bound" in caplog.text
    synthetic.fit(synthetic.records(600), epochs=1, adapter_epochs=0, signals="basic")
    assert "the heads ended at its bound" in caplog.text


def test_recalibrating_leaves_out_the_lists_that_the_model_trained_on(model):
    ranker = Ranker(model)
    ranker.recalibrate(synthetic.records(3000))
    tested = synthetic.plan(synthetic.records(3000)).sizes["test"]
    assert len(ranker._model.calibration.shortlists.conformity) == tested


def assert_kept(model, records, target, least_share):
    row = next(row for row in measure(model, records)["decisions"] if row["target"] == target)
    assert row["answered"] >= least_share
    assert not row["answered"] or row["precision_interval"][1] > target


def test_the_promise_holds_on_a_small_wide_table():
    model = synthetic.fit(worlds.table(400, 0, features=60), adapter_epochs=0)
    assert_kept(model, worlds.table(600, 99, features=60), 0.9, 0.2)


def test_a_continued_model_owes_nothing_to_its_parents_calibration():
    clean = synthetic.fit(worlds.table(1500, 0), adapter_epochs=0, epochs=2)
    assert_kept(clean, worlds.table(1000, 99), 0.9, 0.4)
    noisy = synthetic.fit(worlds.table(1000, 1, noise=0.35), clean, adapter_epochs=0, epochs=2)
    summary = measure(noisy, worlds.table(1000, 99, noise=0.35))
    assert summary["decisions"][2]["answered"] == 0
    assert summary["model"]["ece"] < 0.06


def test_in_a_dated_log_the_promise_holds_on_the_newest_lists():
    world = worlds.Routing(20, spread=1.3)
    log = world.drawn(2000, 0)
    log = worlds.dated(log[:1400] + worlds.with_six_swapped(log[1400:]))
    model = synthetic.fit(log, catalogue=world.catalogue(), adapter_epochs=0, epochs=3)
    assert len(model.calibration.shortlists.conformity) < 1000
    newest = worlds.with_six_swapped(world.drawn(1000, 99))
    assert_kept(model, [r | {"candidates": world.catalogue()} for r in newest], 0.8, 0)


def test_a_trained_model_keeps_its_promises_on_new_lists(model):
    summary = measure(model, synthetic.records(1000, seed=7))
    assert summary["model"]["ece"] < 0.06
    assert 0.85 < summary["model"]["coverage"] < 0.95
    assert summary["model"]["error_auroc"] > 0.65
    shares = [row["share"] for row in summary["automation"]]
    assert shares == sorted(shares, reverse=True)
    assert summary["automation"][4]["accuracy"] > 0.9


def test_the_adapters_ranges_hold_their_share_of_partners(model):
    pairs = PickedPairs.of(synthetic.embedded(synthetic.records(500, seed=7)))
    queries, partners = pairs.vectors(slice(None), "query")
    inputs = [{"embedding": query.tolist()} for query in queries[:100]]
    results = Ranker(model).uncertainty(inputs, samples=200, return_samples=True).results
    samples = torch.tensor([each.samples for each in results])
    low, high = samples.quantile(torch.tensor([0.05, 0.95]), dim=1)
    holds = (low < partners[:100]) & (partners[:100] < high)
    assert holds.float().mean() == pytest.approx(0.9, abs=0.03)
    spreads = samples.var(dim=1).mean(dim=1).sqrt().tolist()
    assert [each.std for each in results] == pytest.approx(spreads, rel=0.1)
