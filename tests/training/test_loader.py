import numpy as np
import pytest
import torch

import shoppers
import synthetic
from pickrank.signals.featurise import featurise
from pickrank.training.loader import ShardLoader
from pickrank.training.process_group import ProcessGroup
from synthetic import measure


def query_ids(lists, _):
    return lists.query_ids


@pytest.mark.parametrize("workers", [1, 3, 8])
@pytest.mark.parametrize("split", ["train", "validation"])
def test_every_list_is_in_one_batch_of_each_epoch(monkeypatch, workers, split):
    monkeypatch.setattr("pickrank.data.packing.SHARD_LISTS", 40)
    plan = synthetic.plan(synthetic.records(200), keep_mib=0)
    subset = plan.subsets[split]
    seen = []
    steps = set()
    for rank in range(workers):
        group = ProcessGroup(torch.device("cpu"), rank, workers)
        loader = ShardLoader(subset, query_ids, plan.manifest.recipe, group)
        batches = []
        for own_slice, ids in loader.epoch(1):
            batches += [ids[rows.numpy()] for rows in own_slice.batches(7, seed=0, epoch=1)]
        seen += np.concatenate(batches).tolist()
        steps.add(len(batches))
    expected = [id_ for lists in subset for id_ in lists.query_ids]
    assert len(subset.shards) == 200 / 40
    assert expected != []
    assert sorted(seen) == sorted(expected)
    assert len(steps) == 1


@pytest.mark.parametrize(("workers", "shard_lists"), [(2, 1000), (4, 1000), (2, 250)])
def test_even_batches_give_each_worker_a_steady_share(monkeypatch, workers, shard_lists):
    monkeypatch.setattr("pickrank.data.packing.SHARD_LISTS", shard_lists)
    plan = synthetic.plan(synthetic.records(500))

    def batches(rank, size, epoch=1):
        group, subset = ProcessGroup(torch.device("cpu"), rank, size), plan.subsets["train"]
        loader = ShardLoader(subset, query_ids, plan.manifest.recipe, group)
        return [
            set(ids[rows.numpy()])
            for own_slice, ids in loader.epoch(epoch)
            for rows in own_slice.even_batches(32, 0, epoch)
        ]

    own = [batches(rank, workers) for rank in range(workers)]
    assert all(np.ptp([len(batch) for batch in each]) <= 2 for each in own)
    whole = [set.union(*parts) for parts in zip(*own, strict=True)]
    assert sum(map(len, whole)) == len(set.union(*whole)) == len(plan.subsets["train"])
    assert batches(0, workers, epoch=2) != own[0]
    assert whole == batches(0, 1)


def test_streamed_shards_train_like_kept_ones(monkeypatch):
    monkeypatch.setattr("pickrank.data.packing.SHARD_LISTS", 150)
    kept, streamed = (synthetic.fit(synthetic.records(700), keep_mib=size) for size in (256, 0))
    torch.testing.assert_close(
        kept.networks.state_dict(), streamed.networks.state_dict(), atol=0, rtol=0
    )
    assert measure(streamed, synthetic.records(200, seed=1))["gain"]["interval"][0] > 0.05


def test_signals_are_the_same_from_several_shards_as_from_one(monkeypatch):
    def signals():
        plan = synthetic.plan(shoppers.records(600), catalogue=shoppers.CATALOGUE)
        manifest, parts = plan.manifest, list(plan.subsets["train"])
        return len(parts), torch.cat(
            [featurise(p, manifest.base, manifest.signals).signals for p in parts]
        )

    _, whole = signals()
    monkeypatch.setattr("pickrank.data.packing.SHARD_LISTS", 150)
    shards, streamed = signals()
    assert shards == 600 / 150
    torch.testing.assert_close(streamed, whole, atol=2e-3, rtol=0)
