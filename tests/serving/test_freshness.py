import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

import buyers
import shoppers
import synthetic
from common import feedback_records
from pickrank.data.lists import Lists
from pickrank.feedback.live_items import changed_items
from pickrank.feedback.store import FeedbackStore
from pickrank.feedback.tables import events
from pickrank.system.storage import Location
from pickrank.workflows.forget import forget
from pickrank.workflows.inputs import read_dataset
from servers import api_client, api_process, eventually, use_new_database

NEW = {"id": "a/new one", "embedding": [1, -1, 1, -1, 1, -1, 1, -1], "shelf": "Shelf 3", "price": 2}


def best(client, **request):
    reply = client.post("/v1/rank", json={"top_n": 10} | request)
    assert reply.status_code == 200, reply.text
    return [result["id"] for result in reply.json()["results"]]


def pick_elsewhere(client, group, *chosen, **more):
    reply = client.post("/v1/feedback", json={"group": group, "chosen": chosen} | more)
    assert reply.status_code == 200, reply.text


@pytest.fixture
def replicas(store, recommender_folder):
    with (
        api_client(recommender_folder, feedback=True) as one,
        api_client(recommender_folder, feedback=True) as other,
    ):
        yield one, other


def test_many_users_move_what_is_popular_on_every_replica_and_one_user_does_not(replicas):
    one, other = replicas
    quiet, hot = sorted({"s0-1", "s0-2", "s0-3", "s1-1", "s1-2", "s1-3"} - set(best(one)))[:2]
    for _ in range(80):
        pick_elsewhere(one, "fan", quiet)
    for user in range(80):
        pick_elsewhere(one, f"new{user}", hot)
    eventually(lambda: hot in best(other)[:2])
    results = other.post("/v1/rank", json={"top_n": 100}).json()["results"]
    chances = {result["id"]: result["probability"] for result in results}
    assert chances[quiet] < chances[hot] / 40, "the fan counts as one user"
    assert best(other, group="fan")[0] == quiet


def test_picks_from_shown_lists_raise_an_items_counts(shop_folder):
    first, second = shoppers.of_brand("acme")[:2]

    def ranked(group):
        return client.post(
            "/v1/rank", json=shoppers.request(first, second) | {"group": group}
        ).json()

    def lead():
        scores = {result["id"]: result["score"] for result in ranked("nobody")["results"]}
        return scores[second] - scores[first]

    with api_client(shop_folder, feedback=True) as client:
        before = lead()
        for reply in [ranked(f"new{user}") for user in range(60)]:
            client.post(
                "/v1/feedback", json={"request_id": reply["request_id"], "chosen": [second]}
            )
        assert eventually(lambda: abs(lead() - before) > 0.01)
        assert lead() > before


def test_items_change_on_every_replica_and_outlast_a_restart(replicas, recommender_folder):
    one, other = replicas
    assert one.put("/v1/items", json={"items": [NEW]}).json()["catalogue"] == 502
    assert best(one, query=NEW["embedding"])[0] == NEW["id"]
    assert other.put("/v1/items", json={"items": [{"id": NEW["id"], "price": 77}]}).is_success
    assert one.delete("/v1/items/hit").is_success
    eventually(lambda: "hit" not in best(other))
    with api_client(recommender_folder, feedback=True) as later:
        assert best(later, filter={"price": 77, "shelf": "shelf 3"}) == [NEW["id"]]
        assert "hit" not in best(later)
        assert later.delete("/v1/items/a/new one").is_success
        assert best(later, filter={"price": 77}) == []
        assert len(best(later, candidates=[{"id": "hit"}, {"id": NEW["id"]}])) == 2
        assert later.put("/v1/items", json={"items": [{"id": "hit"}]}).is_success
        assert "hit" in best(later)


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([NEW, {"id": "b", "embedding": [1, 2]}], "has 2 numbers"),
        ([NEW, {"id": "b", "text": "words"}], "has only text"),
        ([NEW, {"id": "b"}], "is new"),
        ([NEW | {"price": "cheap"}], "must be a number"),
        ([NEW, NEW], "no other item"),
        ([NEW] * 1001, "PICKRANK_MAX_ITEMS"),
    ],
)
def test_one_bad_item_stores_none(recommender_folder, items, cause):
    with api_client(recommender_folder, feedback=True) as client:
        refused = client.put("/v1/items", json={"items": items})
        assert (refused.status_code, cause in refused.text) == (422, True), refused.text
        assert client.delete("/v1/items/a/new one").status_code == 404


def test_the_items_need_feedback_and_the_key(recommender_folder, monkeypatch):
    with api_client(recommender_folder) as client:
        assert "--feedback" in client.delete("/v1/items/hit").text
    monkeypatch.setenv("PICKRANK_API_KEY", "a key")
    with api_client(recommender_folder, feedback=True) as client:
        assert client.put("/v1/items", json={"items": [NEW]}).status_code == 401
        assert client.delete("/v1/items/hit").status_code == 401


def test_live_items_and_picks_made_elsewhere_feed_the_next_training(
    replicas, recommender, tmp_path
):
    one, _ = replicas
    one.put("/v1/items", json={"items": [NEW]})
    one.delete("/v1/items/s0-0")
    for _ in range(2):
        pick_elsewhere(one, "ann", NEW["id"], "hit", timestamp=time.time() // 100 * 100 - 100)
    data = [buyers.purchases(20), "feedback:test"]
    dataset = read_dataset(data, {}, Location.of(tmp_path / "spill"), "learn", recommender)
    assert NEW["id"] in dataset.catalogue.current.row_of
    assert "s0-0" not in dataset.catalogue.current.row_of
    lists = Lists.joined(list(dataset))
    assert sorted(lists.ids[lists.picked & (lists.groups == "ann")[lists.list_of]]) == [
        NEW["id"],
        "hit",
    ]


def test_an_imported_log_gives_histories_once_and_forget_takes_all_back(
    replicas, cli, home, tmp_path
):
    one, _ = replicas
    (tmp_path / "log.csv").write_text(
        "user,item,time\nann-4711,s5-2,2024-01-02\nann-4711,s5-1,2024-01-01\n"
    )
    for _ in range(2):
        assert json.loads(cli("import", "test", tmp_path / "log.csv", "--json").out)["picks"] == 2
    pick_elsewhere(one, "ann-4711", "s5-3", value=9.5)
    assert [id_ for id_, _ in json.loads(FeedbackStore().history("test", "ann-4711"))] == [
        "s5-1",
        "s5-2",
        "s5-3",
    ]
    assert sum(id_.startswith("s5-") for id_ in best(one, group="ann-4711")) >= 8
    eventually(lambda: len(feedback_records("test")) == 2)
    assert forget("ann-4711")["picks"] == 3
    assert FeedbackStore().history("test", "ann-4711") == "[]"
    assert not any(b"ann-4711" in file.read_bytes() for file in home.rglob("*") if file.is_file())


@pytest.mark.slow
def test_two_replicas_that_are_killed_under_load_lose_nothing_acknowledged(
    postgres, monkeypatch, recommender_folder
):
    use_new_database(postgres, monkeypatch)
    picks, items = [], []

    def send(client_number):
        port = servers[client_number % 2].port
        with (
            httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
            suppress(httpx2.TransportError),
        ):
            for name in (f"c{client_number}-{n}" for n in range(10_000)):
                if client.post("/v1/feedback", json={"group": name, "chosen": ["hit"]}).is_success:
                    picks.append(name)
                if client.put("/v1/items", json={"items": [NEW | {"id": name}]}).is_success:
                    items.append(name)

    with (
        api_process(recommender_folder) as one,
        api_process(recommender_folder) as other,
        ThreadPoolExecutor(4) as pool,
    ):
        servers = one, other
        sending = pool.map(send, range(4))
        for server, count in (one, 30), (other, 60):
            eventually(lambda count=count: len(items) >= count, 90)
            server.kill()
        list(sending)
    store = FeedbackStore()
    assert set(items) <= changed_items(store, "test").keys()
    assert all("hit" in store.history("test", name) for name in picks)
    with api_client(recommender_folder, feedback=True) as later:
        assert set(items) <= set(best(later, top_n=None))


def test_a_feed_of_prices_brings_no_removed_item_back_and_any_training_knows(recommender_folder):
    with api_client(recommender_folder, feedback=True) as client:
        client.delete("/v1/items/s3-1")
        items = [{"id": "s3-1", "price": 777}, {"id": "s3-2", "Price": 777}]
        assert client.put("/v1/items", json={"items": items}).status_code == 200
        assert best(client, filter={"price": 777}) == ["s3-2"]
    reading = {"catalogue": buyers.CATALOGUE}
    data = read_dataset(buyers.purchases(5), reading, Location("none"), "learn", name="test")
    assert data.catalogue.ids[len(data.catalogue) :].tolist() == ["s3-1"]


def test_a_pick_that_the_shops_own_table_has_too_is_learned_once(recommender_folder, tmp_path):
    log = buyers.purchases(3, repeats=False)
    with api_client(recommender_folder, feedback=True) as client:
        for user, item, at in log.itertuples(index=False):
            pick_elsewhere(client, user, item, timestamp=at + 2)
        pick_elsewhere(client, user, item, timestamp=at + 5 * 86_400)
    data = read_dataset(["feedback:test", log], {}, Location.of(tmp_path), "learn")
    assert data.info.lists == len(log) + 1


def test_where_nobody_picks_twice_a_long_stored_history_stays_out(tmp_path):
    model = synthetic.fit(buyers.purchases(100, repeats=False), epochs=0, adapter_epochs=0)
    with api_client(synthetic.saved(model, tmp_path / "films"), feedback=True) as client:
        pick_elsewhere(client, "fan", oldest := best(client)[0], timestamp=1.6e9)
        pick_elsewhere(client, "fan", *(f"gone{n}" for n in range(200)))
        assert oldest not in best(client, group="fan")


def test_a_picks_value_may_come_later_and_outlasts_a_correction(recommender_folder):
    with api_client(recommender_folder, feedback=True) as client:
        for more in ({}, {"value": 50}, {}):
            pick_elsewhere(client, "ann", "hit", timestamp=1.7e9, **more)
        reply = client.post("/v1/rank", json={"top_n": 1}).json()
        pick = {"request_id": reply["request_id"], "chosen": [reply["results"][0]["id"]]}
        for more in ({"value": 30}, {"replace": True}):
            assert client.post("/v1/feedback", json=pick | more).status_code == 200
    with FeedbackStore().transaction() as connection:
        assert sorted(row.value for row in connection.execute(events.select())) == [30, 50]
