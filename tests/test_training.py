import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.distributed as dist

import synthetic
from pickrank import InputError, TrainingError
from pickrank.recipe import make_recipe
from pickrank.training.pipeline import train_model
from pickrank.training.process_group import ProcessGroup
from pickrank.training.stages import InProcessRunner, run_stages
from pickrank.training.trainer import EarlyStopping
from synthetic import measure


def curve(epochs, name, stage="head"):
    return [e.metrics[name] for e in epochs if e.stage == stage and name in e.metrics]


@pytest.mark.parametrize("loss", ["listwise", "softmax", "sigmoid", "robust", "hinge", "ipo"])
def test_every_loss_beats_the_base(loss):
    model = synthetic.fit(synthetic.records(700), loss=loss, beta=0.05, adapter_epochs=0)
    summary = measure(model, synthetic.records(200, seed=1))
    assert summary["model"]["ndcg@10"] > summary["base"]["ndcg@10"] + 0.05


def test_a_model_that_learned_nothing_is_exactly_the_base():
    rng = np.random.default_rng(0)
    records = synthetic.labelled(*([0] * 5 for _ in range(800)))
    for record in records:
        items = np.array([candidate["embedding"] for candidate in record["candidates"]])
        sims = items @ record["query"] / np.linalg.norm(items, axis=1)
        record["candidates"][(sims + rng.gumbel(size=5) / 10).argmax()]["label"] = 1
    model = synthetic.fit(records[:600])
    summary = measure(model, records[600:])
    assert model.manifest.best_epochs["head"] == 0
    assert summary["base"].items() <= summary["model"].items()


def test_a_significant_epoch_is_kept_over_a_better_but_noisier_one():
    progress = EarlyStopping()
    for progress.epoch, (gain, noise) in enumerate([(0.01, 0.02), (0.03, 0.02), (0.031, 0.04)], 1):
        progress.note(gain, noise)
    assert progress.best_epoch == 2


def test_a_checkpoint_with_one_wrong_byte_is_refused():
    plan, checkpoints = synthetic.plan(synthetic.records(100), epochs=1), []
    train_model(plan, InProcessRunner(), lambda _, saved: checkpoints.append(saved))
    damaged = bytearray(checkpoints[1])
    damaged[len(damaged) // 2] ^= 1
    with pytest.raises(InputError, match="the checkpoint is damaged"):
        train_model(plan, InProcessRunner(), checkpoint=bytes(damaged))


def test_the_seed_decides_the_weights():
    records = synthetic.records(300)
    first, again, other = (
        synthetic.digest_of(synthetic.fit(records, seed=seed)) for seed in (1, 1, 2)
    )
    assert first == again != other


def as_worker(job, rank, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    group = ProcessGroup.of_this_process(torch.device("cpu"))
    return run_stages(job, group, lambda *_: None)


@pytest.mark.slow
def test_two_workers_end_with_the_weights_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    outcomes = {}

    def both(job, report):
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            ranks = [pool.submit(as_worker, job, r, tmp_path / "store") for r in range(2)]
            outcomes["two"] = [rank.result(timeout=120) for rank in ranks]
        outcomes["one"] = InProcessRunner()(job, report)
        return deepcopy(outcomes["one"])  # Calibration changes it.

    # A pairwise loss on uneven lists gives the two workers very different counts of terms.
    keys = {"loss": "sigmoid", "epochs": 3, "batch_size": 16, "reference_refresh_steps": 20}
    train_model(synthetic.plan(synthetic.records(401, lengths=(2, 30)), **keys), both)
    assert all(outcomes["one"].best_epochs.values())
    for outcome in outcomes["two"]:
        assert outcome.best_epochs == outcomes["one"].best_epochs
        synthetic.assert_same_networks(outcome.networks, outcomes["one"].networks)


def test_margins_are_measured_against_the_base():
    epochs = []
    parent = synthetic.fit(synthetic.records(600), report=epochs.append, epochs=2)
    assert curve(epochs, "eval_rewards/margins")[0] == 0
    assert curve(epochs, "eval_rewards/margins")[-1] > 0.3
    assert curve(epochs, "eval_kl")[-1] > 0.1

    epochs.clear()
    synthetic.fit(synthetic.records(600, seed=1), parent, epochs.append, epochs=2)
    assert curve(epochs, "eval_kl")[0] > 0.1  # The parent's weights, against the base.


def test_refreshing_the_reference_keeps_it_near_the_policy():
    def last_kl(steps):
        epochs = []
        records = synthetic.records(600)
        synthetic.fit(records, report=epochs.append, epochs=3, reference_refresh_steps=steps)
        return curve(epochs, "kl")[-1]

    assert last_kl(3) < last_kl(0) / 3


@pytest.mark.slow
def test_ten_chained_runs_lose_neither_quality_nor_calibration():
    test = synthetic.records(1000, seed=99)
    model = synthetic.fit(synthetic.records(1500))
    first = measure(model, test)["model"]
    for seed in range(1, 11):
        model = synthetic.fit(synthetic.records(1500, seed), model, adapter_epochs=1)
    last = measure(model, test)["model"]
    assert last["ndcg@10"] > first["ndcg@10"] - 0.003
    assert last["nll"] < first["nll"] + 0.03
    assert last["ece"] < first["ece"] + 0.02


def test_a_continued_model_keeps_its_shape(model):
    with pytest.raises(InputError, match="keeps its hidden_dim, 32"):
        synthetic.plan(synthetic.records(50), model, hidden_dim=64)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1, 0), (1e12, -1e13)])
def test_base_scores_of_any_scale_are_the_base(scale, shift):
    def scored(seed):
        rng = np.random.default_rng(seed)
        records = synthetic.records(400, seed)
        for record in records:
            for candidate in record["candidates"]:
                hint = 3 * (candidate["id"] in record["chosen"]) + rng.normal()
                candidate["base_score"] = hint * scale + shift
        return records

    model = synthetic.fit(scored(0))
    summary = measure(model, scored(1))
    assert summary["base_ranker"] == "base_score"
    assert summary["base"]["top1"] > 0.9
    assert summary["model"]["ndcg@10"] > summary["base"]["ndcg@10"] - 0.003
    with pytest.raises(InputError, match=r"record 1.*candidates\[0\]: has no `base_score`"):
        measure(model, synthetic.records(3))


def test_lists_with_no_choice_are_skipped_and_counted():
    plan = synthetic.plan(synthetic.records(50) + synthetic.labelled([1, 1, 1], [0, 0], [1]))
    assert (sum(plan.sizes.values()), plan.skipped) == (50, 3)
    with pytest.raises(InputError, match="none of the 3 lists"):
        synthetic.plan(synthetic.labelled([1, 1, 1], [0, 0], [1]))


@pytest.mark.parametrize("count", [1, 3, 12])
def test_a_handful_of_lists_gives_a_model_that_admits_it(count):
    model = synthetic.fit(synthetic.records(count))
    summary = measure(model, synthetic.records(20, seed=1))
    assert summary["model"]["coverage"] == 1


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(TrainingError, match=r"head loss .* finite in epoch 1.*learning rate"):
        synthetic.fit(synthetic.records(300), learning_rate=1e20)


def test_bf16_trains_as_well_as_fp32():
    records, test = synthetic.records(1000), synthetic.records(500, seed=1)
    fp32, bf16 = (synthetic.fit(records, precision=name) for name in ("fp32", "bf16"))
    assert not torch.equal(*(next(b.networks.parameters()) for b in (fp32, bf16)))
    quality = [measure(model, test)["model"]["ndcg@10"] for model in (fp32, bf16)]
    assert quality[1] == pytest.approx(quality[0], abs=0.01)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_trains_like_the_cpu():
    plan = synthetic.plan(synthetic.records(400), epochs=2)
    cpu, gpu = (train_model(plan, InProcessRunner(gpu), lambda *_: None) for gpu in (False, True))
    synthetic.assert_same_networks(cpu.networks, gpu.networks)


@pytest.mark.parametrize("workers", [1, 3, 8])
@pytest.mark.parametrize("split", ["train", "validation"])
def test_every_list_is_in_one_batch_of_each_epoch(monkeypatch, workers, split):
    monkeypatch.setattr("pickrank.data.builder.SHARD_LISTS", 40)
    plan = synthetic.plan(synthetic.records(200), keep_mib=0)
    subset, seen, steps = plan.subsets[split], [], set()
    for rank in range(workers):
        group = ProcessGroup(torch.device("cpu"), rank, workers)
        loader = DataLoader(subset, lambda lists, _: lists.query_ids, plan.manifest.recipe, group)
        batches = []
        for own_slice, ids in loader.epoch(1):
            batches += [ids[rows.numpy()] for rows in own_slice.batches(7, seed=0, epoch=1)]
        seen += np.concatenate(batches).tolist()
        steps.add(len(batches))
    expected = [id_ for lists in subset for id_ in lists.query_ids]
    assert len(subset.shards) == 5
    assert sorted(seen) == sorted(expected) != []
    assert len(steps) == 1


def test_streamed_shards_train_like_kept_ones(monkeypatch):
    monkeypatch.setattr("pickrank.data.builder.SHARD_LISTS", 150)
    kept, streamed = (synthetic.fit(synthetic.records(700), keep_mib=size) for size in (256, 0))
    torch.testing.assert_close(
        kept.networks.state_dict(), streamed.networks.state_dict(), atol=0, rtol=0
    )
    assert measure(streamed, synthetic.records(200, seed=1))["gain"]["interval"][0] > 0.05


@pytest.mark.parametrize("stop", [("head", 2), ("head", 4), ("candidate_adapter", 1)])
@pytest.mark.parametrize("refresh", [0, 7])
def test_a_resumed_run_is_identical_to_an_unbroken_one(model, stop, refresh):
    keys = {"epochs": 4, "reference_refresh_steps": refresh, "learning_rate": 0.003}
    plan = synthetic.plan(synthetic.records(500, seed=3), model, **keys)
    unbroken, resumed = [], []
    expected = train_model(plan, InProcessRunner(), lambda *entry: unbroken.append(entry))
    checkpoint = next(saved for epoch, saved in unbroken if epoch[:2] == stop)
    actual = train_model(plan, InProcessRunner(), lambda *entry: resumed.append(entry), checkpoint)
    assert [epoch for epoch, _ in resumed] == [epoch for epoch, _ in unbroken]
    assert stop not in [epoch[:2] for epoch, saved in resumed if saved]
    assert synthetic.digest_of(actual) == synthetic.digest_of(expected)


def test_correcting_for_position_recovers_what_a_bad_order_hid():
    """The log showed each list in one fixed order of items, and lower places were seldom seen."""
    rng, logged = np.random.default_rng(0), []
    for record in synthetic.records(6000, lengths=(8, 9)):
        shown = sorted(record["candidates"], key=lambda candidate: candidate["id"])
        place = 1 + [candidate["id"] for candidate in shown].index(record["chosen"][0])
        if rng.random() < place**-2.0:
            logged.append(record | {"candidates": shown})
    test = synthetic.records(500, seed=1, lengths=(8, 9))
    naive, corrected = (
        measure(synthetic.fit(logged, position_bias=bias, adapter_epochs=0), test)
        for bias in (0, 2)
    )
    assert corrected["model"]["ndcg@10"] > naive["model"]["ndcg@10"] + 0.02


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"learning_rat": 1}, "unknown key 'learning_rat'; did you mean 'learning_rate'"),
        ({"loss": "Sigmod"}, "loss cannot be 'Sigmod'; did you mean 'sigmoid'"),
        ({"beta": -1}, "beta cannot be -1: it should be greater than 0"),
        ({"beta": "nan"}, "beta cannot be 'nan'"),
        ({"epochs": [1]}, "epochs takes one value"),
        ({"label_smoothing": 0.1}, "label_smoothing does nothing to listwise"),
    ],
)
def test_a_wrong_recipe_suggests_the_right_one(keys, message):
    with pytest.raises(InputError, match=message):
        make_recipe(keys)
