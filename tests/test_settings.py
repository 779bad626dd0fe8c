"""The home is private. Limits are read once, when a ranker or a server starts."""

import base64
import io
import stat

import PIL.Image
import pytest

import synthetic
from pickrank import settings
from pickrank.encoders.cache import DiskCache
from pickrank.errors import InputError
from pickrank.feedback.store import FeedbackStore
from pickrank.ranker import Ranker
from pickrank.system.storage import Location
from servers import api_client


def request_of(count):
    return {"query": [1] * synthetic.DIM, "candidates": [[1] * synthetic.DIM] * count}


def test_a_ranker_keeps_the_limits_that_it_was_loaded_with(bundle_folder, monkeypatch):
    monkeypatch.setenv("PICKRANK_MAX_CANDIDATES", "2001")
    ranker = Ranker.load(bundle_folder)
    monkeypatch.setenv("PICKRANK_MAX_CANDIDATES", "5")
    assert len(ranker.rank(**request_of(2001), samples=0).results) == 2001
    with pytest.raises(InputError, match="2,002 entries exceed the limit of 2,001"):
        ranker.rank(**request_of(2002))


def test_every_route_checks_with_the_servers_limits(bundle_folder, monkeypatch):
    png = io.BytesIO()
    PIL.Image.new("RGB", (4, 4)).save(png, "PNG")
    image = {"image": base64.b64encode(png.getvalue()).decode()}
    monkeypatch.setenv("PICKRANK_MAX_CANDIDATES", "150")
    monkeypatch.setenv("PICKRANK_MAX_IMAGE_PIXELS", "15")
    too_many = ["a"] * 151
    with api_client(bundle_folder) as client:
        monkeypatch.delenv("PICKRANK_MAX_CANDIDATES")
        for route, body, cause in [
            ("/v1/rank", request_of(151), "candidates: 151 entries exceed the limit of 150"),
            ("/v1/uncertainty", {"inputs": too_many}, "inputs: 151 entries"),
            ("/v1/coherence", {"inputs": [image, image]}, "16 pixels exceed the limit of 15"),
            ("/v1/feedback", {"request_id": "0", "chosen": too_many}, "chosen: 151 entries"),
            ("/v2/rerank", {"query": "q", "documents": too_many}, "documents: 151 entries"),
            ("/rerank", {"query": "q", "texts": too_many}, "texts: 151 entries"),
        ]:
            refused = client.post(route, json=body)
            assert refused.status_code == 422, route
            assert cause in refused.text


def is_private(folder):
    return stat.S_IMODE(folder.stat().st_mode) == 0o700 and (folder / ".gitignore").exists()


def open_feedback_store():
    with FeedbackStore().transaction():
        pass


@pytest.mark.parametrize(
    "first_use",
    [
        lambda: settings.log_file("ray"),
        lambda: DiskCache.at_home().put({b"key": b"value"}),
        lambda: (Location.of(settings.default_storage()) / "runs/checkpoint").write_bytes(b""),
        open_feedback_store,
    ],
)
def test_whatever_makes_the_home_makes_it_private(home, first_use):
    assert not settings.home().exists()
    first_use()
    assert is_private(home)
    assert (home / ".gitignore").read_text() == "*\n"


def test_an_older_home_becomes_private_and_hides_no_file_of_a_project(home, cli, monkeypatch):
    home.mkdir(0o755)
    monkeypatch.chdir(home)
    assert cli("models").status == 0
    assert is_private(home)
    patterns = (home / ".gitignore").read_text().split()
    assert "/feedback.db*" in patterns
    assert "*" not in patterns


def test_a_folder_that_all_users_share_is_no_home(home):
    home.mkdir()
    home.chmod(0o1777)
    with pytest.raises(InputError, match="all users share"):
        settings.home()
    assert stat.S_IMODE(home.stat().st_mode) == 0o1777


def test_a_home_may_have_any_name_and_move_to_another(model, tmp_path, monkeypatch):
    from pickrank.registry.names import ModelReference
    from pickrank.registry.runs import Run
    from pickrank.registry.versions import Registry

    monkeypatch.setenv("PICKRANK_HOME", str(first := tmp_path / "a%20b?c#d é"))
    Run("shop").register(model, synthetic.read_lists(synthetic.records(3)))
    assert list(tmp_path.iterdir()) == [first]
    assert is_private(first)
    monkeypatch.setenv("PICKRANK_HOME", str(second := first.rename(tmp_path / "e?f%41")))
    assert Run("shop").register(model, None) == "2"
    assert [Ranker.load(f"shop/{number}").version for number in "12"] == ["1", "2"]
    registry = Registry()
    assert len(registry.test_lists(registry.resolve(ModelReference.parse("shop/1")))) == 3
    assert list(tmp_path.iterdir()) == [second]
