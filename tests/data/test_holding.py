import pickle

import pytest

import synthetic
from pickrank import PickrankError
from pickrank.data.holding import hold_shards
from pickrank.system.storage import Location


def test_a_shard_that_someone_changed_is_never_unpickled(tmp_path):
    lists = synthetic.read_lists(synthetic.records(5))
    dataset = hold_shards([lists, lists], Location.of(tmp_path / "spill"), None)
    assert [each.ids.tolist() for each in dataset] == [lists.ids.tolist()] * 2
    for file in (tmp_path / "spill").iterdir():
        file.write_bytes(pickle.dumps("planted"))
    with pytest.raises(PickrankError, match="has changed since this job wrote it"):
        list(dataset)
