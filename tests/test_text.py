"""Text and images through the real pretrained models."""

from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

import synthetic
from pickrank import InputError, Ranker
from pickrank.data.embedding import choose_encoder, embed_lists, uncached_inputs
from pickrank.data.readers.reader import Reader
from pickrank.encoders.cache import DiskCache
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pins import EncoderPin
from pickrank.encoders.pretrained import Encode, Pretrained
from pickrank.model.bundle import save_bundle
from pickrank.system.storage import Location
from pickrank.training.pipeline import train_model
from pickrank.training.stages import InProcessRunner
from pretrained import CROSS_ENCODER, ENCODER, IMAGE_ENCODER, PROMPTED_ENCODER
from synthetic import read_lists

pytestmark = pytest.mark.slow

QUERY, CANDIDATES = "reset my password", ["Close account", "Forgot password"]


@pytest.fixture(scope="module")
def text_ranker(text_folder):
    return Ranker.load(text_folder)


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
    pin = text_ranker._model.manifest.encoder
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
        embed_lists(read_lists(log), pin, Embedder(DiskCache(tmp_path / "cache"), models))
    assert sorted(encoded) == ["a", "b", "c", "d"]


def test_a_cross_encoder_base_is_remembered_and_applied(support, tmp_path):
    from sentence_transformers import CrossEncoder

    save_bundle(synthetic.fit(support[:30], base=CROSS_ENCODER, epochs=0), tmp_path / "bundle")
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


def test_e5_gets_its_query_and_passage_prompts():
    from sentence_transformers import SentenceTransformer

    lists = read_lists([{"query": QUERY, "candidates": [QUERY]}])
    lists = embed_lists(lists, EncoderPin.resolve(PROMPTED_ENCODER), Embedder())
    expected = SentenceTransformer(PROMPTED_ENCODER).encode(
        [f"query: {QUERY}", f"passage: {QUERY}"]
    )
    np.testing.assert_allclose(
        [*lists.queries.matrix(), *lists.items.matrix()], expected, atol=1e-5
    )


def test_a_photo_ranks_names(tmp_path):
    names = ["a plain blue square", "a plain red square"]
    for colour in ("red", "blue"):
        PIL.Image.new("RGB", (64, 64), colour).save(tmp_path / f"{colour}.png")
    records = [
        {"query": {"image": f"{colour}.png"}, "group": n, "candidates": names, "chosen": [at]}
        for n in range(10)
        for at, colour in enumerate(["blue", "red"])
    ]
    path = synthetic.write_jsonl(tmp_path / "photos.jsonl", records)
    embedder = Embedder()
    plan = synthetic.plan(path, embedder=embedder, epochs=0, adapter_epochs=0)
    assert plan.manifest.encoder.name == IMAGE_ENCODER
    ranker = Ranker(replace(train_model(plan, InProcessRunner()), embedder=embedder))
    assert ranker.rank(tmp_path / "red.png", names).results[0].index == 1
    assert ranker.rank(PIL.Image.new("RGB", (50, 50), "blue"), names).results[0].index == 0

    # A text that looks like a path stays text, and a text's vector does not depend on its batch.
    encode = Encode(plan.manifest.encoder, "")
    as_text, name = embedder.models.run(encode, [str(tmp_path / "red.png"), names[0]])
    assert plan.samples["train"].queries.matrix().dot(as_text).max() < 0.5
    np.testing.assert_allclose(name, embedder.models.run(encode, names[:1])[0], atol=1e-5)


def test_a_second_prepare_embeds_only_what_is_new(cli, support, tmp_path):
    yesterday = synthetic.write_jsonl(tmp_path / "yesterday.jsonl", support[:20])
    assert cli("prepare", yesterday, "--out", tmp_path / "ready", "--in-process").status == 0
    assert read_lists(tmp_path / "ready").encoder.name == ENCODER
    dataset = Reader().dataset([*support[:20], support[0] | {"query": "new"}], Location(tmp_path))
    work = uncached_inputs(dataset, choose_encoder(dataset, None), Embedder(DiskCache.at_home()))
    assert [text for _, batch in work for text in batch.values()] == ["new"]
