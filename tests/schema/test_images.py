import PIL.Image
import pytest

from common import SHOP_RECORDS
from pickrank import InputError
from synthetic import read_lists, write_jsonl


def test_images_are_found_beside_their_log_and_limited(tmp_path, monkeypatch):
    PIL.Image.new("RGB", (20, 20), "red").save(tmp_path / "red.png")
    path = write_jsonl(tmp_path / "a.jsonl", [SHOP_RECORDS[0] | {"query": {"image": "red.png"}}])
    assert read_lists(path).queries.images[0].decode().getpixel((0, 0)) == (255, 0, 0)
    PIL.Image.new("RGB", (21, 20)).save(tmp_path / "red.png")
    monkeypatch.setenv("PICKRANK_MAX_IMAGE_PIXELS", "400")
    with pytest.raises(InputError, match=f"{21 * 20} pixels exceed the limit of 400"):
        read_lists(path)
