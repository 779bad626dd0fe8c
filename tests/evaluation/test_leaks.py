"""A feature that gives the pick away is left out, and one that is merely strong stays."""

from dataclasses import replace

import numpy as np
import pytest

import synthetic
from pickrank import Ranker
from pickrank.cli.flags import recipe_keys
from pickrank.evaluation.gate import judge
from pickrank.evaluation.leaks import leaky_features
from pickrank.recipe import make_recipe

QUICK = {"epochs": 1, "adapter_epochs": 0}
# Each gives a value from a generator, whether the candidate is picked, and its list's level.
LEAKS = {
    "present": lambda r, is_pick, _: r.exponential(30) if is_pick else None,
    "missing": lambda r, is_pick, _: None if is_pick else r.random(),
    "not zero": lambda r, is_pick, _: r.exponential(30) * is_pick,
    "not -1": lambda r, is_pick, _: r.normal() if is_pick else -1,
    "far apart": lambda r, is_pick, _: r.uniform(10, 90) if is_pick else r.uniform(0, 2),
    "flag": lambda r, is_pick, _: is_pick,
    "noisy flag": lambda r, is_pick, _: is_pick != (r.random() < 0.01),
    "opposite flag": lambda r, is_pick, _: not is_pick,
    "some picks": lambda r, is_pick, _: is_pick and r.random() < 0.3,
    "category": lambda r, is_pick, _: str(r.choice(["read", "bought"])) if is_pick else "skipped",
    "tag": lambda r, is_pick, _: [str(r.integers(3))] + ["opened"] * is_pick,
}
HONEST = {
    "strong score": lambda r, is_pick, _: r.normal(4 * is_pick),
    "orders every list": lambda r, is_pick, level: level + is_pick + r.random() / 2,
    "often zero": lambda r, is_pick, _: r.uniform(5, 9) if is_pick else max(r.normal(-2, 3), 0),
    "strong flag": lambda r, is_pick, _: r.random() < (0.95 if is_pick else 0.08),
    "never picked": lambda r, is_pick, _: not is_pick and r.random() < 0.4,
    "category": lambda r, is_pick, _: "exact" if r.random() < (0.8 if is_pick else 0.05) else "far",
    "constant": lambda r, is_pick, _: 1,
}


def records(value, count=400, seed=0):
    """Lists of features alone, in which the price matters, and `value` gives the feature x."""
    random, made = np.random.default_rng(seed), []
    for _ in range(count):
        prices, level = random.uniform(1, 9, 4).round(2), random.normal(0, 2)
        pick = int((random.gumbel(size=4) - prices).argmax())
        candidates = [
            {"features": {"price": price, "x": value(random, at == pick, level)}}
            for at, price in enumerate(prices.tolist())
        ]
        made.append({"candidates": candidates, "chosen": [pick]})
    return made


def score_with(model, x):
    candidates = [{"features": {"price": 3, "x": x}}, {"features": {"price": 4}}]
    results = Ranker(model).rank(None, candidates).results
    return next(result.score for result in results if result.index == 0)


@pytest.mark.parametrize("kind", LEAKS)
def test_a_leak_is_found(kind):
    assert list(leaky_features(synthetic.read_lists(records(LEAKS[kind])))) == ["x"]


@pytest.mark.parametrize("kind", HONEST)
def test_a_strong_feature_is_no_leak(kind):
    assert not leaky_features(synthetic.read_lists(records(HONEST[kind])))


def test_a_query_that_names_its_pick_is_a_leak():
    rows = [r | {"query": {"features": {"x": r["chosen"][0]}}} for r in synthetic.records(40)]
    assert leaky_features(synthetic.read_lists(rows)) == {"x": "'x', as it is the pick's id"}


def test_a_leak_is_left_out_and_named_unless_it_is_trusted(caplog):
    leaky = records(LEAKS["not zero"])
    model = synthetic.fit(leaky, **QUICK)
    assert "gives the pick away: 'x'" in caplog.text
    assert model.manifest.feature_names == {"price"}
    assert score_with(model, 50) == score_with(model, 0)
    assert synthetic.measure(model, records(LEAKS["not zero"], seed=1))["model"]["top1"] < 0.85

    trusting = synthetic.fit(leaky, **QUICK, **recipe_keys(["trusted_features=x"]))
    assert score_with(trusting, 50) > score_with(trusting, 0)
    verdict = judge(model, trusting, synthetic.read_lists(leaky))
    assert "leaves out the feature 'x', which the champion trusts" in verdict["reason"]


def test_a_strong_score_is_used():
    model = synthetic.fit(records(HONEST["orders every list"]), **QUICK)
    assert (
        synthetic.measure(model, records(HONEST["orders every list"], seed=1))["model"]["top1"]
        > 0.9
    )


def test_a_child_unlearns_its_parents_leak_and_passes_the_gate():
    leaky, fresh = records(LEAKS["flag"]), records(LEAKS["flag"], seed=1)
    parent = synthetic.fit(leaky, **QUICK, trusted_features=["x"])
    # As a release that only warned would have stored it.
    recipe = parent.manifest.recipe.model_copy(update={"trusted_features": ()})
    parent = replace(parent, manifest=parent.manifest.model_copy(update={"recipe": recipe}))
    child = synthetic.fit(leaky, parent, **QUICK)
    assert score_with(child, True) == score_with(child, False)
    assert judge(child, parent, synthetic.read_lists(fresh))["passed"]
    assert synthetic.fit(fresh[:15], child, **QUICK).manifest.left_out_features == ("x",)


@pytest.mark.parametrize("value", ["a,b", "[a, b]", '["a", "b"]'])
def test_set_gives_a_list(value):
    assert make_recipe(recipe_keys([f"trusted_features={value}"])).trusted_features == ("a", "b")
