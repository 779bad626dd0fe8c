"""A new signal is one class and one line of registration. Everything else follows from those."""

from typing import ClassVar

import numpy as np
import pytest
import torch

import synthetic
from pickrank.data.contents import Contents
from pickrank.errors import InputError, PickrankError
from pickrank.evaluation.compatibility import compatibility
from pickrank.ranker import Ranker
from pickrank.signals import SIGNALS
from pickrank.signals.signal import Signal
from pickrank.stored.bundle import load_bundle
from servers import api_client


class TextLength(Signal):
    """The length of a candidate's text, over the mean length in training."""

    name: ClassVar[str] = "text_length"
    mean: float = 1.0

    @property
    def needs(self):
        return (Contents.texts,)

    def fit(self, train):
        return TextLength(mean=np.mean([len(text) for text in train.items.texts]))

    def compute(self, lists, earlier):
        lengths = torch.tensor([len(text) for text in lists.items.texts])
        return lengths[lists.item_of] / self.mean


def longest_is_picked(count, seed=0):
    """The vectors are noise, so only the texts' lengths show what will be picked."""
    random, records = np.random.default_rng(seed), []
    for _ in range(count):
        lengths = random.choice(np.arange(1, 20), 4, replace=False)
        query, *vectors = random.normal(size=(5, synthetic.DIM)).tolist()
        candidates = [
            {"text": "x" * length, "embedding": vector}
            for length, vector in zip(lengths, vectors, strict=True)
        ]
        query = {"text": "which?", "embedding": query}
        records.append({"query": query, "candidates": candidates, "chosen": [lengths.argmax()]})
    return records


TRAINING = {"split": "list", "adapter_epochs": 1, "epochs": 25}
(RECORD,) = longest_is_picked(1, seed=2)
REQUEST = {"query": RECORD["query"], "candidates": RECORD["candidates"]}


@pytest.fixture(scope="module")
def registered():
    SIGNALS.append(TextLength())
    yield
    SIGNALS.pop()


@pytest.fixture(scope="module")
def trained(registered):
    return synthetic.fit(longest_is_picked(1500), **TRAINING)


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    return synthetic.saved(trained, tmp_path_factory.mktemp("model") / "bundle")


def test_the_head_learns_what_only_the_new_signal_shows(trained):
    summary = synthetic.measure(trained, longest_is_picked(300, seed=1))
    assert summary["base"]["top1"] == pytest.approx(1 / 4, abs=0.08)
    assert summary["model"]["top1"] > 0.8


def test_it_is_saved_with_what_it_was_fitted_to(trained, folder):
    loaded = load_bundle(folder)
    assert loaded.manifest.signals == trained.manifest.signals
    assert loaded.manifest.signals[-1].mean == pytest.approx((1 + 19) / 2, abs=0.3)


@pytest.mark.parametrize("exact", [False, True])
def test_it_is_served_as_it_was_trained(trained, folder, exact):
    with api_client(folder) as client:
        reply = client.post("/v1/rank", json=REQUEST | {"exact": exact}).json()
    expected = Ranker(trained).rank(**REQUEST, exact=exact)
    assert reply["results"] == expected.model_dump()["results"]
    assert [reply["results"][0]["index"]] == RECORD["chosen"]


def test_candidates_that_differ_only_in_the_signal_are_told_apart(trained):
    vector = RECORD["candidates"][0]["embedding"]
    twins = [{"text": text, "embedding": vector} for text in ("short", "a great deal longer")]
    first, second = Ranker(trained).rank(RECORD["query"], twins).results
    assert first.index == 1
    assert first.probability > second.probability


def test_its_needs_reach_requests_the_page_and_the_gate(model, trained, folder):
    without_text = [{"embedding": each["embedding"]} for each in RECORD["candidates"]]
    with api_client(folder) as client:
        refused = client.post("/v1/rank", json=REQUEST | {"candidates": without_text})
        example = client.post("/v1/rank", json=client.get("/example").json())
    assert refused.status_code == 422
    assert "candidates[0]: has no `text`, which the signal text_length reads" in refused.text
    assert example.status_code == 200
    assert "every candidate now needs `text`" in compatibility(trained, model, None).breaks


def test_a_new_model_goes_without_it_if_one_list_lacks_what_it_needs(registered):
    plan = synthetic.plan(longest_is_picked(50) + synthetic.records(1), split="list")
    assert "text_length" not in [signal.name for signal in plan.manifest.signals]


def test_it_is_not_run_on_a_split_that_has_no_lists(registered):
    tiny = synthetic.fit(longest_is_picked(3), **TRAINING)
    assert tiny.manifest.signals[-1].name == "text_length"


@pytest.mark.parametrize(
    ("values", "fault"),
    [(torch.ones(4, 2), r"shape \(4, 2\), not \(4,\)"), (torch.ones(4) / 0, "an infinity")],
)
def test_a_signal_at_fault_is_named(trained, monkeypatch, values, fault):
    monkeypatch.setattr(TextLength, "compute", lambda *_: values)
    with pytest.raises(PickrankError, match=f"the signal text_length gave .*{fault}"):
        Ranker(trained).rank(**REQUEST)


def test_a_model_that_needs_images_can_be_warmed_up(folder, monkeypatch):
    monkeypatch.setattr(TextLength, "needs", (Contents.texts, Contents.images))
    with api_client(folder) as client:
        assert client.post("/v1/rank", json=client.get("/example").json()).status_code == 200


def test_a_model_with_it_is_not_continued_on_data_without_what_it_needs(trained):
    with pytest.raises(InputError, match=r"record 1.*has no `text`"):
        synthetic.plan(synthetic.records(50), trained)


def test_a_model_from_before_it_is_continued_without_it(model, registered):
    child = synthetic.fit(synthetic.records(100), model, epochs=0, adapter_epochs=0)
    assert "text_length" not in [signal.name for signal in child.manifest.signals]


def test_a_pickrank_without_it_names_what_is_missing(folder, monkeypatch):
    monkeypatch.setattr(TextLength, "name", "another_name")
    with pytest.raises(InputError, match="has no signal 'text_length'; upgrade pickrank"):
        load_bundle(folder)
