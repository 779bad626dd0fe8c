"""What may and may not change when a run is resumed."""

import re

import pytest

import synthetic
from pickrank.stored.bundle import load_bundle

pytestmark = pytest.mark.slow


def test_a_run_resumes_with_fewer_epochs_but_not_with_other_ids_or_histories(
    mlflow_client, cli, tmp_path, monkeypatch
):
    def train(records, *flags):
        data = synthetic.write_jsonl(tmp_path / "picks.jsonl", records)
        small = (f"--set={key}={value}" for key, value in synthetic.SMALL.items())
        return cli("train", data, "--name=shop", "--in-process", *small, *flags)

    def stop_in_the_second_epoch(line, stage, share_done):
        if "epoch 2 " in line:
            raise KeyboardInterrupt

    records = [record | {"history": ["i1"]} for record in synthetic.records(200)]
    with monkeypatch.context() as patch:
        patch.setattr("pickrank.workflows.epoch_log.log_step", stop_in_the_second_epoch)
        run = re.search(r"Interrupted.*--resume (\w+)", train(records).err)[1]

    *same, last = records
    renamed = [
        c if c["id"] in last["chosen"] else c | {"id": c["id"] + "x"} for c in last["candidates"]
    ]
    for change in ({"history": ["i2"]}, {"candidates": renamed}):
        assert "was started on other data" in train([*same, last | change], "--resume", run).err

    assert train(records, "--resume", run, "--set=epochs=3", "--out", tmp_path / "out").status == 0
    assert load_bundle(tmp_path / "out").manifest.recipe.epochs == 3
    steps = [point.step for point in mlflow_client.get_metric_history(run, "head/eval_loss")]
    assert max(steps) == 3
