import pytest

import synthetic
from common import SHOP_RECORDS
from pickrank import InputError
from pickrank.data.prepared import load_prepared, save_prepared
from pickrank.system.storage import Location, UnreachableError
from servers import s3_server
from synthetic import read_lists


def test_an_interrupted_prepare_leaves_nothing(tmp_path):
    def shards():
        yield read_lists(SHOP_RECORDS)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_prepared(shards(), Location.of(tmp_path / "out/ready"))
    assert list((tmp_path / "out").iterdir()) == []


def test_newer_prepared_data_is_refused(tmp_path):
    save_prepared([read_lists(synthetic.records(12))], Location.of(tmp_path / "data"))
    (tmp_path / "data/prepared.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match=r"format version 99.*upgrade"):
        read_lists(tmp_path / "data")


def test_prepared_data_that_a_machine_lacks_is_not_called_damaged(tmp_path):
    folder = Location.of(tmp_path / "prepared")
    save_prepared([synthetic.read_lists(synthetic.records(3))], folder)
    (load,) = load_prepared(folder).shards
    folder.remove_folder()
    with pytest.raises(InputError, match=r"is not on the machine .* every node has"):
        load()


@pytest.mark.slow
def test_prepared_data_on_a_store_that_is_down_may_be_tried_again(monkeypatch):
    with s3_server("outage") as settings:
        for setting in settings.items():
            monkeypatch.setenv(*setting)
        folder = Location("s3://outage/prepared")
        save_prepared([synthetic.read_lists(synthetic.records(3))], folder)
        (load,) = load_prepared(folder).shards
        assert len(load()) == 3
    with pytest.raises(UnreachableError, match="s3://outage/prepared: cannot be read"):
        load()
