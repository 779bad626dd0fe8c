from dataclasses import replace

import pytest
import torch

import synthetic
from pickrank import InputError
from pickrank.data.readers.reader import EncodedRecords, Reader
from pickrank.encoders.pins import EncoderPin
from pickrank.system.storage import Location
from pickrank.training import calibrate
from pickrank.training.calibrate import recalibrate
from pickrank.training.objectives.adapter_objective import PickedPairs
from synthetic import measure


def test_recalibrating_takes_no_other_encoders_vectors(model, tmp_path):
    def pin(name):
        return EncoderPin(name=name, revision="0", query_prompt="", candidate_prompt="")

    records = synthetic.records(30)
    ours = replace(model, manifest=model.manifest.model_copy(update={"encoder": pin("ours")}))
    sources = [EncodedRecords(records, pin(name), name) for name in ("ours", "theirs")]
    with pytest.raises(InputError, match="its vector belongs with theirs"):
        recalibrate(ours, Reader().dataset(sources, Location.of(tmp_path / "spill")))


def test_a_fit_that_ends_at_its_bound_says_so(caplog):
    """The base score is highest for the first candidate, and the last is always picked."""
    records = synthetic.labelled(*([0, 0, 1] for _ in range(100)))
    for record in records:
        for position, candidate in enumerate(record["candidates"]):
            candidate["base_score"] = -position
    synthetic.fit(records, epochs=0, adapter_epochs=0)
    assert "the scale of base_score ended at its bound" in caplog.text
    assert "the temperature ended at its bound" in caplog.text
    synthetic.fit(synthetic.records(600), epochs=1, adapter_epochs=0, signals="basic")
    assert "the head ended at its bound" in caplog.text


def test_calibration_falls_back_to_exact_only_if_the_recipe_allows_it(model, monkeypatch):
    lists = synthetic.embedded(synthetic.records(40, seed=3))
    cases = [("auto", 0.5, "fast"), ("auto", 1e-9, "exact"), ("fast", 1e-9, "fast")]
    for wanted, allowed_distance, sampler in cases:
        recipe = model.manifest.recipe.model_copy(update={"sampler": wanted})
        model = replace(model, manifest=model.manifest.model_copy(update={"recipe": recipe}))
        monkeypatch.setattr(calibrate, "MAX_SAMPLER_DISTANCE", allowed_distance)
        assert calibrate.calibrate(model, lists, lists).manifest.calibration.sampler == sampler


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
    predicted = model.networks.query_adapter(queries)
    low, high = predicted.draw(400).quantile(torch.tensor([0.05, 0.95]), dim=0)
    assert ((low < partners) & (partners < high)).float().mean() == pytest.approx(0.9, abs=0.03)
