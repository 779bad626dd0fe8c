import threading

import pytest
import torch

import shoppers
from common import post_pick
from pickrank import Ranker
from pickrank.data.lists import Lists
from pickrank.feedback.export import Feedback
from pickrank.feedback.store import FeedbackStore
from pickrank.model.answering import as_lists
from pickrank.schema.parsing import parse
from pickrank.schema.requests import RankRequest
from pickrank.settings import Limits
from pickrank.stored.bundle import bundle_files
from servers import api_client
from shoppers import of_brand, request, scores

ACME, BOLT = of_brand("acme"), of_brand("bolt")


def lead(reply):
    """How far an acme item is ahead of a bolt one."""
    return scores(reply)[ACME[0]] - scores(reply)[BOLT[0]]


def test_picks_of_a_brand_raise_its_other_items_and_an_unknown_id_is_skipped(shop):
    def ranked(history):
        return Ranker(shop).rank(**request(ACME[0], BOLT[0]), history=history)

    assert lead(ranked(ACME[1:])) > lead(ranked([])) > lead(ranked(BOLT[1:]))
    assert scores(ranked(["gone", {"id": ACME[1]}, "lost"])) == scores(ranked([ACME[1]]))
    assert scores(ranked(["gone"])) == scores(ranked(None))
    described = [{"id": f"new{n}", "features": {"brand": "acme"}} for n in range(4)]
    assert lead(ranked(described)) > lead(ranked([]))


def test_a_bundle_holds_no_user(shop):
    assert not any(b'"u17"' in content for content in bundle_files(shop).values())


def test_a_pick_changes_the_next_ranking_on_another_replica(shop_folder):
    probe = request(ACME[0], BOLT[0], group="kim")
    with (
        api_client(shop_folder, feedback=True) as one,
        api_client(shop_folder, feedback=True) as two,
    ):
        before = two.post("/v1/rank", json=probe).json()
        reply = one.post("/v1/rank", json=request(ACME[1], BOLT[1], group="kim")).json()
        assert post_pick(one, reply["request_id"], ACME[1]).status_code == 200
        after = two.post("/v1/rank", json=probe).json()
        given = two.post("/v1/rank", json=probe | {"group": "lee", "history": [ACME[1]]}).json()
        stranger = two.post("/v1/rank", json=probe | {"group": "lee"}).json()
    assert lead(after) > lead(before) == lead(stranger)
    assert scores(after) == scores(given)


def test_the_log_gives_the_signals_that_were_served(shop, shop_folder):
    sent = [record | {"top_n": 3} for record in shoppers.records(30, seed=4)]
    served, picked = [], []
    with api_client(shop_folder, feedback=True) as client:
        for body in sent:
            reply = client.post("/v1/rank", json=body | {"group": "kim"}).json()
            lists = as_lists(shop, parse(RankRequest, body | {"history": picked}), Limits())
            shown = [result["index"] for result in reply["results"]]
            served.append(shop.featurise(shop.embed(lists)).signals[shown])
            picked.append(reply["results"][1]["id"])
            assert post_pick(client, reply["request_id"], picked[-1]).status_code == 200
    logged = Lists.joined(list(Feedback.of("test")))
    torch.testing.assert_close(shop.featurise(shop.embed(logged)).signals, torch.cat(served))


@pytest.mark.parametrize("fault", ["down", "slow"])
def test_ranking_goes_on_without_a_store_and_says_so(shop_folder, monkeypatch, tmp_path, fault):
    probe, released = request(ACME[0], BOLT[0], group="kim"), threading.Event()
    if fault == "down":
        (tmp_path / "broken.db").write_text("not a database, " * 20)
        monkeypatch.setenv("PICKRANK_FEEDBACK_URL", f"sqlite:///{tmp_path}/broken.db")
    else:
        monkeypatch.setattr(FeedbackStore, "history", lambda *_, **__: released.wait(30))
    with api_client(shop_folder, feedback=True) as client:
        replies = [client.post("/v1/rank", json=probe).json() for _ in range(2)]
        released.set()
        plain = client.post("/v1/rank", json=probe | {"history": []}).json()
    for reply in replies:
        assert (scores(reply), "slow or down" in reply["notes"][0]) == (scores(plain), True)
    assert plain["notes"] == []
