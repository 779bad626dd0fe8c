from collections import Counter

import numpy as np
import pytest

import shoppers
import synthetic
from pickrank import Ranker
from pickrank.data.hashing import stable_hashes
from pickrank.ingest.reader import Reader
from pickrank.signals.counts import Counts
from pickrank.system.storage import Location
from pickrank.training.refreshing import with_counts
from shoppers import scores


def test_the_table_counts_every_list_but_the_gates():
    records = synthetic.records(400)
    plan = synthetic.plan(records)
    counted = [r for r in records if r["query_id"] not in plan.samples["test"].query_ids]
    shown = [len(r["candidates"]) for r in counted if "i3" in [c["id"] for c in r["candidates"]]]
    picks = Counter(r["chosen"][0] for r in counted)["i3"]
    counts = plan.manifest.signal(Counts)
    (row,) = np.flatnonzero(counts.items.keys.identities == stable_hashes([b"i3"]))
    expected = [len(shown), picks, sum(1 / length for length in shown)]
    assert counts.table.values[row, :3] == pytest.approx(expected)


def test_a_new_item_ranks_by_what_it_says():
    """There is no query, and the items that point along the first axis are the popular ones."""
    random = np.random.default_rng(0)
    vectors = random.normal(size=(60, synthetic.DIM))
    records = []
    for _ in range(1000):
        shown = random.choice(len(vectors), 4, replace=False)
        pick = shown[(2 * vectors[shown, 0] + random.gumbel(size=4)).argmax()]
        candidates = [{"id": f"i{row}", "embedding": vectors[row]} for row in shown]
        records.append({"group": len(records), "candidates": candidates, "chosen": [f"i{pick}"]})
    ranker = Ranker(synthetic.fit(records, epochs=1, adapter_epochs=0))
    good, poor = (
        {"id": name, "embedding": [sign * 2, *[1] * 11]}
        for name, sign in (("good", 1), ("poor", -1))
    )
    typical = {
        "id": f"i{np.abs(vectors[:, 0]).argmin()}",
        "embedding": vectors[np.abs(vectors[:, 0]).argmin()],
    }
    assert list(scores(ranker.rank(None, [poor, typical, good]))) == ["good", typical["id"], "poor"]


def test_ids_that_mean_nothing_are_not_counted_by():
    records = synthetic.records(200)
    for record in records:
        letters = dict(zip((c["id"] for c in record["candidates"]), "abcdefgh", strict=False))
        record["candidates"] = [c | {"id": letters[c["id"]]} for c in record["candidates"]]
        record["chosen"] = [letters[record["chosen"][0]]]
    assert len(synthetic.plan(records).manifest.signal(Counts).items) == len(synthetic.ITEMS)


def test_an_item_is_found_without_its_id_and_after_rounding(ranker):
    query, items = synthetic.ITEMS[0], synthetic.catalogue()[:5]
    rounded = [np.add(item["embedding"], 1e-6) for item in items]
    by_id, by_vector = (
        list(scores(ranker.rank(query, each)).values()) for each in (items, rounded)
    )
    assert by_vector == pytest.approx(by_id, abs=0.01)


@pytest.mark.slow
def test_counts_are_refreshed_without_training(shop, shop_folder, cli, mlflow_client, tmp_path):
    rush = shoppers.records(600, seed=2, start=shoppers.START + 10**6)
    for record in rush:
        if "p5" in [candidate["id"] for candidate in record["candidates"]]:
            record["chosen"] = ["p5"]
    path = synthetic.write_jsonl(tmp_path / "rush.jsonl", rush)
    assert cli("register", shop_folder, "--counts", path).status == 0
    assert cli("register", "test/1", "--counts", path).status == 0
    once, twice = Ranker.load("test/1"), Ranker.load("test/2")
    synthetic.assert_same_networks(once._model.networks, shop.networks)
    request = shoppers.request("p5", "p6")
    before, after = (scores(each.rank(**request)) for each in (Ranker(shop), once))
    assert after["p5"] - after["p6"] > before["p5"] - before["p6"] + 1
    totals = [
        each._model.manifest.signal(Counts).table.values[:, 1].sum() for each in (once, twice)
    ]
    assert totals[0] == totals[1]


def test_small_refreshes_keep_the_recent_picks_and_a_large_one_renews_the_promise(model, tmp_path):
    def refreshed(start, records):
        spill = Location.of(tmp_path)
        return with_counts(start, Reader().dataset(records, spill / "read"), spill / "ready")

    def recent_picks(each):
        return each.manifest.signal(Counts).table.values[:, 3].sum()

    little = refreshed(model, synthetic.records(10, seed=20))
    assert recent_picks(little) == pytest.approx(recent_picks(model), rel=0.03)
    assert little.calibration is model.calibration
    much = refreshed(model, synthetic.records(1200, seed=21))
    assert much.calibration.promises[0].source_lists == 1200
