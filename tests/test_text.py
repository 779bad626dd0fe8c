"""Text through the real pretrained models."""

import json

import numpy as np
import pytest

import synthetic
from pickrank import InputError, Ranker
from pickrank.data.cache import DiskCache
from pickrank.data.embedding import Embedder
from pickrank.data.encoders import EncoderPin, Pretrained
from pretrained import CROSS_ENCODER, ENCODER
from synthetic import read_lists

pytestmark = pytest.mark.slow

QUERY, CANDIDATES = "reset my password", ["Close account", "Forgot password"]


@pytest.fixture(scope="module")
def support(pytestconfig):
    lines = (pytestconfig.rootpath / "examples/support.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def text_ranker(support):
    return Ranker(synthetic.fit(support, epochs=0, adapter_epochs=0))


def test_text_gives_the_same_reply_as_the_encoders_own_vectors(text_ranker):
    from sentence_transformers import SentenceTransformer

    query, *candidates = SentenceTransformer(ENCODER).encode([QUERY, *CANDIDATES])
    by_text, by_vector = text_ranker.rank(QUERY, CANDIDATES), text_ranker.rank(query, candidates)
    assert by_text.results[0].index == 1
    for ours, theirs in zip(by_text.results, by_vector.results, strict=True):
        assert (ours.score, ours.probability) == pytest.approx(
            (theirs.score, theirs.probability), abs=1e-3
        )


def test_the_bundle_pins_the_encoders_commit(text_ranker):
    pin = text_ranker._bundle.manifest.encoder
    assert (pin.name, len(pin.revision)) == (ENCODER, 40)


def test_a_very_long_or_empty_candidate_is_scored(text_ranker):
    reply = text_ranker.rank(QUERY, ["word " * 20_000, "", *CANDIDATES])
    assert reply.results[0].index == 3
    assert np.isfinite([result.probability for result in reply.results]).all()


def test_an_off_topic_query_is_novel(text_ranker, support):
    inputs = [support[0]["query"], "The mitochondrion is the site of oxidative phosphorylation"]
    familiar, strange = text_ranker.uncertainty(inputs).results
    assert familiar.novelty < strange.novelty == 1


def test_each_distinct_text_is_encoded_once_and_then_cached(tmp_path):
    encoded = []

    class Counting(Pretrained):
        def run(self, task, inputs):
            encoded.extend(inputs)
            return super().run(task, inputs)

    pin, models = EncoderPin.resolve(ENCODER), Counting()
    records = [{"query": "a", "candidates": ["a", "b", "b"]}, {"query": "c", "candidates": ["b"]}]
    for log in records, [*records, {"query": "d", "candidates": ["a"]}]:
        Embedder(DiskCache(tmp_path / "cache"), models).lists(read_lists(log), pin)
    assert sorted(encoded) == ["a", "b", "c", "d"]


def test_a_cross_encoder_base_is_remembered_and_applied(support, tmp_path):
    from sentence_transformers import CrossEncoder

    synthetic.fit(support[:30], base=CROSS_ENCODER, epochs=0).save(tmp_path / "bundle")
    ranker = Ranker.load(tmp_path / "bundle")
    shown = sorted({candidate["text"] for record in support for candidate in record["candidates"]})
    expected = [result["corpus_id"] for result in CrossEncoder(CROSS_ENCODER).rank(QUERY, shown)]
    assert [result.index for result in ranker.rank(QUERY, shown).results] == expected
    with pytest.raises(InputError, match="has no `text`, which the base ranker"):
        ranker.rank(np.ones(384), shown)


def test_an_unknown_encoder_is_named(support, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="cannot find the model 'no/such-model'"):
        synthetic.plan(support, encoder="no/such-model")
