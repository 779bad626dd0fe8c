from common import post_pick, post_rank
from pickrank.feedback.export import feedback_records
from servers import api_client


def test_impressions_that_a_stopping_server_cannot_write_are_reported(
    bundle_folder, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("PICKRANK_FEEDBACK_URL", f"sqlite:///{tmp_path}")
    with api_client(bundle_folder, feedback=True) as client:
        post_rank(client)
        post_rank(client)
    assert "2 impressions are lost" in caplog.text


def test_only_the_rerank_route_that_gives_an_id_is_recorded(text_folder):
    with api_client(text_folder, feedback=True) as client:
        client.post("/rerank", json={"query": "a", "texts": ["b", "c"]}).raise_for_status()
        reply = client.post("/v2/rerank", json={"query": "a", "documents": ["b", "c"]}).json()
        post_pick(client, reply["id"], "1")
    assert [record["chosen"] for record in feedback_records("test")] == [["1"]]
