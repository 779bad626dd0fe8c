"""Files are written all or nothing, on this machine and in a real S3 server."""

import pytest

from pickrank.system.storage import Location
from servers import s3_server


@pytest.fixture(scope="module")
def s3():
    with pytest.MonkeyPatch.context() as patch:
        # This server refuses to complete an upload of several parts, as they are too small for it.
        patch.setenv("S3_UPLOAD_PART_MIN_SIZE", str(2**30))
        with s3_server("writes") as settings:
            for setting in settings.items():
                patch.setenv(*setting)
            yield Location("s3://writes")


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    root = request.getfixturevalue("s3") if request.param == "s3" else Location.of(tmp_path)
    return root / "files"


def write_a_part(target):
    with target.create() as file:
        file.write(b"a part")
        raise KeyboardInterrupt


def test_an_interrupted_write_leaves_what_was_there(folder):
    (folder / "old.gz").write_bytes(b"whole")
    for name in ("old.gz", "new"):
        with pytest.raises(KeyboardInterrupt):
            write_a_part(folder / name)
    assert folder.files() == ["old.gz"]
    assert (folder / "old.gz").read_bytes() == b"whole"


@pytest.mark.slow
def test_an_upload_that_fails_at_its_end_says_so(s3):
    target = s3 / "checkpoint"
    target.write_bytes(b"whole")
    with pytest.raises(OSError, match="EntityTooSmall"):
        target.write_bytes(bytes(11 * 2**20))  # pyarrow's parts have 10 MiB.
    assert target.read_bytes() == b"whole"
