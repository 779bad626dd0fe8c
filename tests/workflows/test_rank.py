import pytest

import synthetic

pytestmark = pytest.mark.slow


def test_a_failed_rank_leaves_the_old_output(cli, bundle_folder, tmp_path):
    out = tmp_path / "out.jsonl"
    out.write_text("old")
    data = synthetic.write_jsonl(tmp_path / "text.jsonl", [{"query": "a", "candidates": ["b"]}])
    assert cli("rank", bundle_folder, data, "--out", out).status == 2
    assert out.read_text() == "old"
