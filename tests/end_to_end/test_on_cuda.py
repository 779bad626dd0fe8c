"""Work on a CUDA device: a real one where there is one, and a fake one everywhere."""

import pickle
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import replace

import numpy as np
import pytest
import torch

import buyers
import shoppers
import synthetic
from fake_cuda import CUDA, fake_cuda
from made_up_bert import keyword_log
from pickrank.encoders import pretrained
from pickrank.encoders.pretrained import Encode, Pretrained, ScorePairs, work_on
from pickrank.training.pipeline import starting_networks
from pickrank.training.process_group import ProcessGroup
from pickrank.training.stages import InProcessRunner, TrainingJob, run_stages
from pickrank.training.tuning import TuningJob

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["fake", pytest.param("real", marks=NO_GPU)])
def on_cuda(request):
    return fake_cuda if request.param == "fake" else nullcontext


def as_sent_to_a_worker(models):
    pretrained._on_device.cache_clear()  # It may hold models on the other kind of device.
    work_on("cuda")
    return pickle.loads(pickle.dumps(models))


def job_of(plan):
    return TrainingJob(plan.manifest, starting_networks(plan), plan.subsets)


def test_the_fake_device_refuses_what_cuda_refuses():
    with fake_cuda():
        there, here = torch.ones(3, device="cuda"), torch.ones(3)
        assert ((there * 2).device, there.cpu().device.type) == (CUDA, "cpu")
        assert (there + here.to(CUDA)).cpu().numpy().tolist() == [2, 2, 2]
        for mistake in (lambda: there + here, lambda: torch.cat([here[:0], there]), there.numpy):
            with pytest.raises((RuntimeError, TypeError), match=r"same device|to numpy"):
                mistake()


@pytest.mark.parametrize(
    ("records", "keys"),
    [
        (synthetic.records(200, lengths=(2, 30)), {"negatives": 4, "position_bias": 1}),
        (synthetic.records(200), {"loss": "sigmoid", "reference_refresh_steps": 3}),
        (shoppers.records(200), {"catalogue": shoppers.CATALOGUE}),
        (buyers.purchases()[:600], {"catalogue": buyers.CATALOGUE}),
    ],
)
def test_the_heads_and_the_adapters_train_and_resume_as_on_the_cpu(on_cuda, records, keys):
    job, checkpoints = job_of(synthetic.plan(records, epochs=2, adapter_epochs=1, **keys)), []
    expected = InProcessRunner()(job, lambda _, pack: checkpoints.append(pack()))
    for checkpoint in (None, checkpoints[1]):
        with on_cuda():
            trained = InProcessRunner(gpu=True)(job, lambda _, pack: pack and pack(), checkpoint)
            assert {each.device.type for each in trained.networks.parameters()} == {"cpu"}
        synthetic.assert_same_networks(trained.networks, expected.networks)


def test_a_worker_may_have_no_validation_list_in_a_shard(on_cuda):
    job, epochs = job_of(synthetic.plan(synthetic.records(100), epochs=1, adapter_epochs=1)), []
    validation = job.subsets["validation"]
    (shard,), (rows,) = validation.shards, validation.rows
    # Two of the shards have one list for the two workers.
    few = replace(validation, shards=[shard] * 3, rows=[rows[:1], rows[:2], rows[:1]])
    job = replace(job, subsets=job.subsets | {"adapters_watched": few, "watched": few})

    class SecondOfTwo(ProcessGroup):
        def sum_(self, values):
            assert values.device.type == "cuda"
            return values

    with on_cuda():
        run_stages(job, SecondOfTwo(CUDA, 1, 2), lambda epoch, _: epochs.append(epoch))
    assert [epoch.number for epoch in epochs if "eval_loss" in epoch.metrics] == [0, 1] * 3


@pytest.mark.slow
@pytest.mark.parametrize("reads_pairs", [False, True])
def test_tuning_and_embedding_give_the_cpus_numbers(on_cuda, tiny_models, reads_pairs):
    keys = tiny_models if reads_pairs else {"encoder": tiny_models["encoder"]}
    plan = synthetic.plan(keyword_log(100), tune_epochs=1, **keys)
    job, losses = TuningJob(plan.manifest, plan.subsets), []
    pin = plan.manifest.tunable
    task, inputs = (
        (ScorePairs(pin), [("w1", "w2")]) if reads_pairs else (Encode(pin, "query"), ["w1"])
    )

    def note(epoch, _):
        losses.append(epoch.metrics["eval_loss"])

    InProcessRunner()(job, note)
    with on_cuda():
        InProcessRunner(gpu=True)(job, note)
        models = copy_context().run(as_sent_to_a_worker, Pretrained())
        outputs = models.run(task, inputs)
        assert models.load(pin).device.type == "cuda"
    assert losses[2:] == pytest.approx(losses[:2], rel=1e-3)
    np.testing.assert_allclose(outputs, Pretrained().run(task, inputs), atol=1e-4)


@pytest.mark.skipif(bool(torch.version.cuda), reason="needs a torch without CUDA")
@pytest.mark.parametrize(
    "command",
    [
        ["train", "missing.jsonl", "--name=shop"],
        ["train", "missing.jsonl", "--name=shop", "--in-process"],
        ["prepare", "missing.jsonl", "--out=ready"],
        ["rank", "missing", "missing.jsonl"],
        ["serve", "missing", "--in-process", "--port=0"],
    ],
)
def test_a_torch_without_cuda_is_named_before_any_work(cli, command):
    refused = cli(*command, "--gpu")
    assert (refused.status, "is built without CUDA" in refused.err) == (2, True), refused.err
