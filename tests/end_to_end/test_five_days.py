"""Five days of a personalised shop, each ended by the daily job as the docs give it."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import pickrank
import shoppers
import synthetic
from pickrank import Ranker
from pickrank.ranker import load_model
from servers import api_client

PRECISION = 0.7
VISITS_A_DAY = 400


def serve_a_day(day, reported, bias=0, **options):
    """A shopper wants one candidate, and finds it at position k with the chance k^−bias."""
    random = np.random.default_rng([day, 5])
    with api_client("shop", feedback=True) as client:
        picks = []
        for visit in shoppers.records(VISITS_A_DAY, seed=10 + day):
            request = {name: visit[name] for name in ("query", "candidates", "group")}
            reply = client.post("/v1/rank", json=request | options).json()
            position = 1 + [result["id"] for result in reply["results"]].index(*visit["chosen"])
            if random.random() < reported * position**-bias:
                picks.append({"request_id": reply["request_id"], "chosen": visit["chosen"]})
        for pick in picks:
            assert client.post("/v1/feedback", json=pick).status_code == 200


def let_a_day_pass(home):
    with closing(sqlite3.connect(home / "feedback.db")) as store, store:
        for table in ("pickrank_impressions", "pickrank_histories"):
            store.execute(f"UPDATE {table} SET shown_at = shown_at - 86400")


def measure(visits):
    """Returns the champion's top-1, and the share that it answers, for users with a history.

    Answers that it gains by missing the precision do not count.
    """
    picked, requests = {}, []
    for visit in visits:
        history = picked.setdefault(visit["group"], [])
        requests.append({"query": visit["query"], "candidates": visit["candidates"]})
        requests[-1]["history"] = history.copy()
        history += visit["chosen"]
    replies = Ranker.load("shop").rank_many(requests, precision=PRECISION)
    pairs = sorted(zip(replies, visits, strict=True), key=lambda p: -p[0].uncertainty.confidence)
    is_right = np.array([reply.results[0].id in visit["chosen"] for reply, visit in pairs])
    answers = is_right[[reply.decision.action == "answer" for reply, _ in pairs]]
    counts = np.arange(1, len(answers) + 1)
    return is_right.mean(), counts[answers.cumsum() >= PRECISION * counts].max() / len(visits)


@pytest.fixture
def daily_job(mlflow_client, cli, tmp_path, home, pytestconfig):
    """Trains the first champion. The job then gives the bias that it found."""
    # Seed 0 has test lists so unlucky that they come close to vetoing a true promise.
    first = synthetic.write_jsonl(tmp_path / "first.jsonl", shoppers.records(2_000, seed=1))
    catalogue = synthetic.write_jsonl(tmp_path / "products.jsonl", shoppers.CATALOGUE)
    # The adapters change no order and no decision.
    quick = {"adapter_epochs": 1}
    pickrank.train(first, "shop", recipe=quick, catalogue=catalogue, in_process=True, promote=True)
    recipe = pytestconfig.rootpath / "jobs/daily.yaml"
    flags = ["--name=shop", "--from=shop", "--recipe", recipe, "--promote", "--in-process"]

    def run():
        let_a_day_pass(home)
        finished = cli("train", first, "feedback:shop", *flags, "--set=adapter_epochs=1", "--json")
        assert finished.status in (0, 3), finished.err
        version = json.loads(finished.out)["version"]
        return load_model(f"shop/{version}").manifest.position_bias.largest, finished.status == 0

    return run


@pytest.mark.slow
def test_partly_reported_picks_teach_no_bias_and_cost_no_answers(daily_job):
    visits = shoppers.records(1_200, seed=99)
    first_top1, first_answered = measure(visits)
    assert first_answered > 0.3
    promotions = 0
    for day in range(5):
        serve_a_day(day, reported=0.25, precision=PRECISION)
        bias, is_promoted = daily_job()
        top1, answered = measure(visits)
        assert bias == 0
        assert top1 > first_top1 - 0.02, day
        # The 8% that lack a feature have a promise of their own, which their few lists just show.
        assert answered > first_answered - 0.1, day
        promotions += is_promoted
    assert promotions >= 3, "a champion that never changes shows nothing"


@pytest.mark.slow
def test_a_real_bias_is_found_where_requests_explore(daily_job):
    for day in range(4):
        serve_a_day(day, reported=1, bias=1, explore=1)
    bias, _ = daily_job()
    assert bias == pytest.approx(1, abs=0.4)
