"""Files are written all or nothing, on this machine and in a real S3 server."""

import pytest

from pickrank.storage import Location
from servers import s3_server


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path, monkeypatch):
    if request.param == "local":
        yield Location.of(tmp_path / "files")
        return
    with s3_server("writes") as settings:
        for setting in settings.items():
            monkeypatch.setenv(*setting)
        yield Location("s3://writes/files")


def write_a_part(target):
    with target.create() as file:
        file.write(b"a part")
        raise KeyboardInterrupt


def test_an_interrupted_write_leaves_what_was_there(folder):
    (folder / "old.gz").write_bytes(b"whole")
    for name in ("old.gz", "new"):
        with pytest.raises(KeyboardInterrupt):
            write_a_part(folder / name)
    assert (folder.files(), (folder / "old.gz").read_bytes()) == (["old.gz"], b"whole")
