from dataclasses import replace

from common import REQUEST, feedback_records, post_pick, post_rank
from pickrank.feedback.forgetting import forget
from pickrank.feedback.impression import Impression
from pickrank.feedback.recorder import Recorder
from pickrank.feedback.store import FeedbackStore
from pickrank.feedback.traces import Traces
from pickrank.model.answering import answer_together, as_lists
from pickrank.schema.parsing import parse
from pickrank.schema.requests import RankRequest
from pickrank.settings import Limits
from servers import api_client, eventually


def impression_of(model, **changes):
    request = parse(RankRequest, REQUEST | changes)
    each = [as_lists(model, request, Limits())]
    lists, ranking, (reply,) = answer_together(model, [request], each, Limits(), False)
    return Impression.of(model, lists, ranking.one(0), reply, request)


def test_impressions_that_a_stopping_server_cannot_write_wait_for_the_next(
    bundle_folder, home, tmp_path, monkeypatch
):
    monkeypatch.setenv("PICKRANK_FEEDBACK_URL", f"sqlite:///{tmp_path}")
    with api_client(bundle_folder, feedback=True) as client:
        request_id, shown = post_rank(client)
        post_rank(client)
    monkeypatch.delenv("PICKRANK_FEEDBACK_URL")
    with api_client(bundle_folder, feedback=True) as client:
        assert eventually(
            lambda: {post_pick(client, request_id, shown[0]).status_code} - {503}
        ) == {200}
    assert [record["chosen"] for record in feedback_records("test")] == [shown[:1], []]
    assert not list((home / "storage/impressions").iterdir())


def test_an_impression_that_cannot_be_written_is_the_only_one_lost(model, monkeypatch, caplog):
    monkeypatch.setattr("pickrank.feedback.recorder._RETRY_SECONDS", 0.01)
    recorder = Recorder(FeedbackStore())
    first, broken, last = (impression_of(model) for _ in range(3))
    for impression in (first, replace(broken, request_id="not hexadecimal"), last):
        recorder.record(impression)
    eventually(lambda: "An impression is lost" in caplog.text)
    assert recorder.close() == 1
    stored = {record["query_id"] for record in feedback_records("test")}
    assert stored == {first.request_id, last.request_id}


def test_a_queued_impression_does_not_bring_a_forgotten_user_back(model):
    store = FeedbackStore()
    queued = [impression_of(model, group=group) for group in ("kim", "lee")]
    forget(store, Traces("kim"))
    recorder, later = Recorder(store), impression_of(model, group="kim")
    for impression in (*queued, later):
        recorder.record(impression)
    recorder.close()
    stored = {record["query_id"] for record in feedback_records("test")}
    assert stored == {queued[1].request_id, later.request_id}


def test_only_the_rerank_route_that_gives_an_id_is_recorded(text_folder):
    with api_client(text_folder, feedback=True) as client:
        client.post("/rerank", json={"query": "a", "texts": ["b", "c"]}).raise_for_status()
        reply = client.post("/v2/rerank", json={"query": "a", "documents": ["b", "c"]}).json()
        post_pick(client, reply["id"], "1")
    assert [record["chosen"] for record in feedback_records("test")] == [["1"]]
