import json

import pytest

import pickrank
import synthetic
from pickrank.data.position_bias import PositionBias


@pytest.mark.slow
def test_evaluate_puts_the_model_beside_its_base(cli, bundle_folder, tmp_path):
    records = synthetic.records(80, seed=1)
    unpicked = [record | {"chosen": []} for record in synthetic.records(7, seed=2)]
    path = synthetic.write_jsonl(tmp_path / "test.jsonl", records + unpicked)
    result = json.loads(cli("evaluate", bundle_folder, path, "--json").out)
    assert result == pickrank.evaluate(bundle_folder, records + unpicked)
    assert result["model"] == pytest.approx(pickrank.evaluate(bundle_folder, records)["model"])
    assert (result["lists"], result["skipped"]) == (80, 7)
    assert all(result["model"][name] > result["base"][name] for name in ("ndcg@10", "mrr", "top1"))
    assert f"{result['model']['ndcg@10']:.3f}" in cli("evaluate", bundle_folder, path).out


def test_weighted_metrics_are_labelled(cli, bundle_folder, tmp_path):
    records = synthetic.records(40, seed=1)
    command = ["evaluate", bundle_folder, synthetic.write_jsonl(tmp_path / "a.jsonl", records)]
    said = cli(*command, "--position-bias=1", "--report", tmp_path / "report.html").out
    for text in (said, (tmp_path / "report.html").read_text()):
        assert "weighted for a position bias of 1" in text
    auto = cli(*command, "--position-bias=auto", "--json")
    assert json.loads(auto.out)["weighted"] is False
    assert "cannot show it" in auto.err
    assert "write auto, or a number from 0 to 4" in cli(*command, "--position-bias=9").err

    # A pick at position k weighs k, and only one at position 1 was shown first.
    weights = PositionBias.everywhere(1).weights(synthetic.read_lists(records))
    shown = json.loads(cli(*command, "--position-bias=1", "--json").out)["shown"]
    assert shown["top1"] == pytest.approx((weights == 1).sum() / weights.sum())
