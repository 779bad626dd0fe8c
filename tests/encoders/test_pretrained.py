"""Text and images through the real pretrained models."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import synthetic
from common import TEXT_QUERY
from pickrank import Ranker
from pickrank.data.embedding import embed_lists
from pickrank.encoders.bake import bake
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pins import SETTINGS_FILE, EncoderPin
from pickrank.encoders.pretrained import Encode
from pickrank.training.pipeline import train_model
from pickrank.training.stages import InProcessRunner
from pretrained import ENCODER, IMAGE_ENCODER, PROMPTED_ENCODER
from synthetic import read_lists

pytestmark = pytest.mark.slow


CANDIDATES = ["Close account", "Forgot password"]


@pytest.fixture(scope="module")
def text_ranker(text_folder):
    return Ranker.load(text_folder)


def test_text_gives_the_same_reply_as_the_encoders_own_vectors(text_ranker):
    from sentence_transformers import SentenceTransformer

    query, *candidates = SentenceTransformer(ENCODER).encode([TEXT_QUERY, *CANDIDATES])
    by_text = text_ranker.rank(TEXT_QUERY, CANDIDATES)
    by_vector = text_ranker.rank(query, candidates)
    assert by_text.results[0].index == 1
    for ours, theirs in zip(by_text.results, by_vector.results, strict=True):
        assert ours.score == pytest.approx(theirs.score, abs=1e-3)
        assert ours.probability == pytest.approx(theirs.probability, abs=1e-3)


def test_the_bundle_pins_the_encoders_commit(text_ranker):
    pin = text_ranker._model.manifest.encoder
    assert pin.name == ENCODER
    assert len(pin.revision) == 40


def test_a_very_long_or_empty_candidate_is_scored(text_ranker):
    reply = text_ranker.rank(TEXT_QUERY, ["word " * 20_000, "", *CANDIDATES])
    assert reply.results[0].index == 3
    assert np.isfinite([result.probability for result in reply.results]).all()


def test_an_off_topic_query_is_novel(text_ranker, support):
    inputs = [support[0]["query"], "The mitochondrion is the site of oxidative phosphorylation"]
    familiar, strange = text_ranker.uncertainty(inputs).results
    assert familiar.novelty < strange.novelty == 1


def test_e5_gets_its_query_and_passage_prompts():
    from sentence_transformers import SentenceTransformer

    lists = read_lists([{"query": TEXT_QUERY, "candidates": [TEXT_QUERY]}])
    lists = embed_lists(lists, EncoderPin.resolve(PROMPTED_ENCODER), Embedder())
    expected = SentenceTransformer(PROMPTED_ENCODER).encode(
        [f"query: {TEXT_QUERY}", f"passage: {TEXT_QUERY}"]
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
    encode = Encode(plan.manifest.encoder, "query")
    as_text, name = embedder.models.run(encode, [str(tmp_path / "red.png"), names[0]])
    assert plan.samples["train"].queries.matrix().dot(as_text).max() < 0.5
    np.testing.assert_allclose(name, embedder.models.run(encode, names[:1])[0], atol=1e-5)


def test_each_role_goes_through_its_own_tower_but_an_older_pin_keeps_its_vectors(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Router

    towers = Router.for_query_document([Dense(384, 8)], [Dense(384, 8)])
    encoder = SentenceTransformer(modules=[*SentenceTransformer(ENCODER), towers])
    encoder.save(str(tmp_path / "towers"))
    as_query = encoder.encode_query("saw", normalize_embeddings=True)
    as_document = encoder.encode_document("saw", normalize_embeddings=True)
    assert as_query @ as_document < 0.9

    pin, embedder = EncoderPin.resolve(str(tmp_path / "towers")), Embedder()
    older = EncoderPin(name=pin.name, revision=pin.revision)
    lists = read_lists([{"query": "saw", "candidates": ["saw"]}])
    for each, query in ((older, as_document), (pin, as_query)):
        embedded = embed_lists(lists, each, embedder)
        np.testing.assert_allclose(embedded.queries.matrix()[0], query, atol=1e-5)
        np.testing.assert_allclose(embedded.items.matrix()[0], as_document, atol=1e-5)


def test_a_file_of_texts_and_categories_trains_and_answers_with_no_candidates(tmp_path):
    tickets = {"set_alarm": ["alarm at 7", "ring at dawn"], "find_recipe": ["how to bake", "soup?"]}
    rows = [{"text": text, "category": name} for name, texts in tickets.items() for text in texts]
    model = synthetic.fit(rows * 5, epochs=0, adapter_epochs=0)
    reply = Ranker.load(synthetic.saved(model, tmp_path / "bundle")).rank("wake me at six")
    assert [result.id for result in reply.results] == ["set_alarm", "find_recipe"]


def test_a_baked_encoder_keeps_its_prompts_its_files_and_is_readable_by_all(tmp_path):
    bake(PROMPTED_ENCODER, folder := tmp_path / "encoder")
    on_hub, baked = EncoderPin.resolve(PROMPTED_ENCODER), EncoderPin.resolve(str(folder))
    assert (baked.query_prompt, baked.candidate_prompt) == ("query: ", "passage: ")
    for path in filter(Path.is_file, folder.rglob("*")):
        assert path.stat().st_mode & 0o004
        # Nothing records the build of torch that copied it.
        if path.name != SETTINGS_FILE:
            assert path.read_bytes() == on_hub.file(str(path.relative_to(folder))).read_bytes()
    vectors = [Embedder().compute(Encode(pin, "query"), [TEXT_QUERY]) for pin in (on_hub, baked)]
    assert vectors[0] == vectors[1]
