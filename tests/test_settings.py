"""Limits are read once, when a ranker or a server starts, and hold for all that it checks."""

import base64
import io

import PIL.Image
import pytest

import synthetic
from pickrank.errors import InputError
from pickrank.ranker import Ranker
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
