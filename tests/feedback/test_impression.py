import json

import pytest

import synthetic
from common import RECORD
from servers import api_client


def test_a_list_that_top_n_cut_is_scored_as_it_was_served(bundle_folder, tmp_path, cli):
    """The head reads each candidate's share of the base's probability over the whole request."""
    request = {"query": RECORD["query"], "candidates": synthetic.catalogue(), "top_n": 3}
    with api_client(bundle_folder, feedback=True) as client:
        reply = client.post("/v1/rank", json=request).json()
        served = [result["score"] for result in reply["results"]]
    cli("prepare", "feedback:test", "--out", tmp_path / "log", "--in-process")
    for data in ("feedback:test", tmp_path / "log"):
        logged = json.loads(cli("rank", bundle_folder, data).out)["results"]
        assert [result["score"] for result in logged] == pytest.approx(served, rel=1e-5)
