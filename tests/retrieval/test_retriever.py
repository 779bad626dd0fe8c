import json

import numpy as np
import pandas as pd
import pytest

import buyers
import synthetic
from buyers import ids
from pickrank import Ranker, evaluate
from pickrank.data.hashing import id_hashes
from pickrank.data.reservoir import SampleSize, sample_of
from pickrank.evaluation.gate import judge
from pickrank.ingest.reader import Reader
from pickrank.model.item_changes import with_items
from pickrank.signals.pick_table import Picks

HISTORY = ["s3-1", "s3-2", "s3-1"]


def test_a_user_gets_their_favourites_and_their_shelf_and_a_stranger_what_is_popular(
    recommender_folder,
):
    ranker = Ranker.load(recommender_folder)
    best = ids(ranker.rank(None, history=HISTORY, top_n=10))
    assert set(best[:2]) == set(HISTORY)
    assert sum(id_.startswith("s3-") for id_ in best) >= 8
    assert ids(ranker.rank(None, top_n=1)) == ["hit"]
    assert len(ranker.rank(None, history=HISTORY).results) == 501
    assert len(set(ids(ranker.rank(None, history=HISTORY, top_n=300)))) == 300


def test_where_nobody_picks_an_item_twice_none_of_a_history_comes_back():
    model = synthetic.fit(buyers.purchases(repeats=False), epochs=2)
    history = [f"s3-{place}" for place in range(12)]
    best = ids(Ranker(model).rank(None, history=history, top_n=10))
    assert not set(best) & set(history)
    assert sum(id_.startswith("s3-") for id_ in best) >= 8
    # The signals read only the newest 200 picks, but no older one comes back either.
    everything = ids(Ranker(model).rank(None, history=[*history, *["hit"] * 200]))
    assert not set(everything) & {*history, "hit"}


def test_a_missed_pick_counts_against_the_model_as_a_client_would_count_it(recommender):
    later, ranker = buyers.purchases(60, seed=1), Ranker(recommender)
    result, gains, confidences, firsts = evaluate(ranker, later), [], [], []
    for _, own in later.groupby("user_id"):
        items = own.item_id.tolist()
        for turn, item in enumerate(items):
            reply = ranker.rank(None, history=items[:turn], top_n=10, samples=2)
            gains.append(1 / np.log2(2 + ids(reply).index(item)) if item in ids(reply) else 0)
            confidences.append(reply.uncertainty.confidence)
            firsts.append(ids(reply)[0] == item)
    assert result["model"]["ndcg@10"] == pytest.approx(np.mean(gains), abs=0.005)
    assert 0.55 < result["retrieval"]["recall"] < 0.97
    assert result["retrieval"]["popularity"]["ndcg@10"] < result["model"]["ndcg@10"] / 2
    assert np.mean(confidences) == pytest.approx(np.mean(firsts), abs=0.08)


def test_no_list_is_retrieved_by_a_later_pick():
    rows = buyers.purchases(150)
    newest = rows.timestamp > rows.timestamp.quantile(0.96)
    rows.loc[newest, "item_id"] = "craze"
    plan = synthetic.plan(rows)
    lists = plan.samples["train"]
    is_craze = lists.ids == "craze"
    assert lists.withheld[is_craze & lists.picked].mean() > 0.7
    assert not (is_craze & (lists.timestamps < rows.timestamp[newest].min())[lists.list_of]).any()


def test_the_promise_covers_only_requests_like_the_retrieved_lists(recommender):
    def reason(*candidates, **keys):
        return (
            Ranker(recommender)
            .rank(None, *candidates, history=HISTORY, precision=0.2, **keys)
            .decision
        )

    assert reason(top_n=10).action == "answer"
    assert "`filter`" in reason(top_n=10, exclude=["s3-1"]).reason
    assert "retrieved, and not given" in reason([{"id": "s3-1"}, {"id": "hit"}]).reason


def test_a_new_item_is_found_by_its_content_and_a_retired_one_is_not(recommender):
    new = {"id": "new", "embedding": [1, -1, 1, -1, 1, -1, 1, -1]}
    catalogue = Reader({"catalogue": [new, *buyers.CATALOGUE[1:]]}).catalogue
    ranker = Ranker(with_items(recommender, catalogue.succeeding(recommender.catalogue)))
    assert ids(ranker.rank(new["embedding"], top_n=1)) == ["new"]
    assert "s0-0" not in ids(ranker.rank(None, history=["s0-0"]))


def test_more_categories_than_a_list_may_hold_are_learned_and_judged(monkeypatch):
    monkeypatch.setenv("PICKRANK_MAX_CANDIDATES", "200")
    random, items = np.random.default_rng(0), buyers.CATALOGUE
    picks = [items[n] for n in random.integers(len(items), size=900)]
    noisy = [np.add(pick["embedding"], random.normal(size=8) / 5).tolist() for pick in picks]
    records = [{"query": q, "chosen": [pick["id"]]} for q, pick in zip(noisy, picks, strict=True)]
    model = synthetic.fit(records[:700], catalogue=items, epochs=1)
    reply = Ranker(model).rank(items[7]["embedding"])
    assert (reply.results[0].id, reply.results[0].index) == (items[7]["id"], 7)
    assert len(reply.results) < 200
    later = sample_of(synthetic.read_lists(records[700:], catalogue=items), SampleSize(200, 999))
    verdict = judge(model, model, later, champions_lists=later)
    assert verdict["passed"], verdict["reason"]
    assert verdict["metrics"]["candidate"]["top1"] > 0.7


def test_the_rank_command_takes_requests_as_http_does(cli, recommender_folder, tmp_path):
    requests = [
        {"history": HISTORY, "exclude": ["s3-1"]},
        {"query": {"id": "s5-5"}, "filter": {"shelf": "shelf 5"}},
    ]
    file = synthetic.write_jsonl(tmp_path / "requests.jsonl", requests)
    done = cli("rank", recommender_folder, file, "--top-n", 3, "--filter", '{"price": {"max": 20}}')
    assert done.status == 0, done.err
    ranker = Ranker.load(recommender_folder)
    for line, request in zip(done.out.splitlines(), requests, strict=True):
        request["filter"] = {"price": {"max": 20}} | request.get("filter", {})
        assert [r["id"] for r in json.loads(line)["results"]] == ids(
            ranker.rank(**request, top_n=3)
        )


def test_a_newcomers_confidence_is_honest_and_an_unknown_id_is_no_history():
    """Any pick is "hit" with the chance 0.15, and a user's own favourite with the chance 0.5."""
    random, rows = np.random.default_rng(0), []
    for user in range(500):
        for time, luck in zip(random.integers(90 * 86_400, size=8), random.random(8), strict=True):
            own = f"i{user % 60}-{0 if luck < 0.65 else random.integers(10)}"
            rows.append((f"u{user}", "hit" if luck < 0.15 else own, 1.7e9 + time))
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    ranker = Ranker(synthetic.fit(log, epochs=3))
    new, unknown = (ranker.rank(history=h, top_n=1, precision=0.3) for h in (None, ["gone"]))
    assert (ids(new), new.uncertainty.confidence) == (["hit"], pytest.approx(0.15, abs=0.05))
    assert unknown.uncertainty.confidence == pytest.approx(new.uncertainty.confidence, abs=1e-4)
    assert unknown.decision.action == new.decision.action != "answer"
    assert ranker.rank(history=["i3-0"] * 3, top_n=1, precision=0.3).decision.action == "answer"


def test_a_mistyped_year_neither_makes_an_item_popular_nor_stops_the_live_counts():
    log = buyers.purchases(150)
    log.loc[len(log)] = "u0-1", "typo", 4e9
    model = synthetic.fit(log, epochs=1)
    assert ids(Ranker(model).rank(top_n=1)) == ["hit"]
    assert model.manifest.fitted_until < 1.71e9


def test_an_earlier_log_gives_an_evaluation_its_histories(recommender, caplog):
    log, ranker = buyers.purchases(60, seed=1), Ranker(recommender)
    is_last = ~log.duplicated("user_id", keep="last")
    alone = evaluate(ranker, log[is_last])["model"]["top1"]
    assert "60 of the 60 lists are ranked without a history" in caplog.text
    result = evaluate(ranker, log[is_last], history=log[~is_last])
    histories = log[~is_last].groupby("user_id").item_id.agg(list)
    firsts = [
        ids(ranker.rank(history=histories[user], top_n=10))[0] for user in log[is_last].user_id
    ]
    assert result["model"]["top1"] == pytest.approx(np.mean(log[is_last].item_id == firsts))
    assert result["model"]["top1"] > alone + 0.1


def test_a_newcomer_gets_what_is_popular_now_though_popularity_foretold_nothing():
    log = buyers.purchases(150)
    model = synthetic.fit(log[log.item_id != "hit"], catalogue=buyers.CATALOGUE, epochs=2)
    fans = Picks(id_hashes(map(str, range(30))), id_hashes(["s7-7"] * 30), np.full(30, 1.708e9))
    reply = Ranker(model.with_picks(fans)).rank(explain=True)
    assert ids(reply)[0] == "s7-7"
    assert set(ids(reply)[:100]) <= {"s7-7", *log.item_id}
    first, second = (each.score - sum(each.contributions.values()) for each in reply.results[:2])
    assert first == pytest.approx(second, abs=1e-3)
    (cheap,) = Ranker(model).rank_many([{}], top_n=3, filter={"price": 0})
    assert [id_.split("-")[1] for id_ in ids(cheap)] == ["0"] * 3
