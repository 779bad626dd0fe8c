import json

import pytest

import shoppers
import synthetic
from pickrank import Ranker

pytestmark = pytest.mark.slow


def test_a_failed_rank_leaves_the_old_output(cli, bundle_folder, tmp_path):
    out = tmp_path / "out.jsonl"
    out.write_text("old")
    data = synthetic.write_jsonl(tmp_path / "text.jsonl", [{"query": "a", "candidates": ["b"]}])
    assert cli("rank", bundle_folder, data, "--out", out).status == 2
    assert out.read_text() == "old"


def test_each_reply_has_its_own_notes(cli, shop_folder, tmp_path):
    requests = [shoppers.request("p1", "p2") for _ in range(2)]
    requests[1]["candidates"][0]["features"]["prize"] = 3
    lines = cli("rank", shop_folder, synthetic.write_jsonl(tmp_path / "a.jsonl", requests)).out
    plain, noted = (json.loads(line)["notes"] for line in lines.splitlines())
    assert (plain, noted) == ([], Ranker.load(shop_folder).rank(**requests[1]).notes)
    assert "did you mean 'price'?" in noted[0]


def test_a_feature_outside_features_counts_as_it_does_in_a_request(cli, shop_folder, tmp_path):
    loose = [{"id": id_, "price": 20} for id_ in ("p1", "p2")]
    requests = [shoppers.request("p1", "p2") for _ in range(3)]
    requests[1] = {"query": {"device": "desk"}, "candidates": loose}
    requests[2] = {"device": "desk", "candidates": loose}
    ranked = cli("rank", shop_folder, synthetic.write_jsonl(tmp_path / "a.jsonl", requests))
    usual, *others = (shoppers.scores(json.loads(line)) for line in ranked.out.splitlines())
    assert others == [pytest.approx(usual, abs=1e-4)] * 2
    assert "Not used" not in ranked.err
