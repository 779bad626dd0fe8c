"""A long candidate is judged by its best part, wherever it comes from."""

import json

import numpy as np
import pytest
import torch

import synthetic
from pickrank import Ranker
from pickrank.data.embedding import embed_lists
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.general import general_model
from pickrank.encoders.lean import LeanModel
from pickrank.encoders.parts import MAX_TOKENS, parts_of
from pickrank.encoders.pins import EncoderPin, ModelPin
from pickrank.encoders.pretrained import Encode, Pretrained, ScorePairs
from pickrank.encoders.tunable import Tunable
from pickrank.signals.words import Words
from pretrained import CROSS_ENCODER, ENCODER
from servers import api_client
from synthetic import read_lists

pytestmark = pytest.mark.slow

FILLER = "The committee met on a grey morning and went through the minutes of its last meeting. "
ANSWERS = {
    "how do I reset my password": "To reset your password, open Settings and choose a new one. ",
    "when does the ferry leave": "The ferry leaves the harbour at nine, and sails to the island. ",
}
PASSWORD, FERRY = ANSWERS
PASSAGES = {query: FILLER * 20 + answer for query, answer in ANSWERS.items()}
EMBEDDER = Embedder()


@pytest.fixture(scope="module")
def pin():
    return EncoderPin.resolve(ENCODER)


def embedded(records, pin):
    return embed_lists(read_lists(records), pin, EMBEDDER)


def test_each_query_finds_its_own_part_of_one_text(pin):
    both = FILLER * 10 + ANSWERS[PASSWORD] + PASSAGES[FERRY]
    lists = embedded([{"query": q, "candidates": [both, FILLER * 30]} for q in ANSWERS], pin)
    parts = EMBEDDER.models.run(Encode(pin, "candidate"), parts_of(EMBEDDER.models.load(pin), both))
    with_answer, without = lists.cosines.view(2, 2).T.numpy()
    np.testing.assert_allclose(with_answer, (lists.queries.matrix() @ parts.T).max(1), atol=1e-5)
    assert (with_answer > without + 0.1).all()
    assert lists.items.texts[lists.item_of].tolist() == [both, FILLER * 30] * 2


def test_a_text_that_fits_is_read_whole_and_a_given_vector_is_kept(pin):
    vector = np.eye(384)[0]
    candidates = [FILLER * 14, {"text": PASSAGES[FERRY], "embedding": vector.tolist()}]
    lists = embedded([{"query": FERRY, "candidates": candidates}], pin)
    (whole,) = EMBEDDER.models.run(Encode(pin, "candidate"), candidates[:1])
    np.testing.assert_allclose(lists.items.matrix()[lists.item_of], [whole, vector], atol=1e-5)


def test_the_parts_cover_a_text_up_to_the_limit_in_both_runtimes(tiny_models):
    pin = EncoderPin.resolve(tiny_models["encoder"])
    text = " ".join(f"x{number}" for number in range(MAX_TOKENS + 50))  # A token for each word.
    parts = parts_of(LeanModel.of(pin), text)
    assert parts == parts_of(general_model(pin, "cpu"), text)
    assert set(" ".join(parts).split()) == set(text.split()[:MAX_TOKENS])


def test_a_catalogues_long_items_are_stored_with_their_parts(tmp_path):
    catalogue = [{"id": query, "text": text} for query, text in PASSAGES.items()]
    records = [{"query": query, "group": n, "chosen": query} for n in range(9) for query in ANSWERS]
    model = synthetic.fit(records, catalogue=catalogue, epochs=0, adapter_epochs=0)
    ranker = Ranker.load(synthetic.saved(model, tmp_path / "bundle"))
    for query in ANSWERS:
        by_id, by_text = ranker.rank(query).results, ranker.rank(query, catalogue).results
        assert by_id[0].id == query
        assert [r.score for r in by_id] == pytest.approx([r.score for r in by_text], abs=1e-3)


def test_a_reply_says_when_a_candidate_is_past_the_limit(text_folder):
    ranker = Ranker.load(text_folder)
    assert not ranker.rank(FERRY, ["word " * MAX_TOKENS]).notes
    (note,) = ranker.rank(FERRY, ["word " * MAX_TOKENS, "word " * (MAX_TOKENS + 1)]).notes
    assert "4,096 tokens are read of 1 of" in note


def test_feedback_is_scored_as_it_was_served_and_info_has_the_limit(text_folder, cli):
    with api_client(text_folder, feedback=True) as client:
        request = {"query": FERRY, "candidates": [*PASSAGES.values()]}
        served = client.post("/v1/rank", json=request).json()["results"]
        assert client.get("/info").json()["max_input_length"] == MAX_TOKENS
    logged = json.loads(cli("rank", text_folder, "feedback:test").out)["results"]
    assert served[0]["index"] == 1
    assert [r["score"] for r in logged] == pytest.approx([r["score"] for r in served], abs=1e-3)


def test_prepared_data_has_the_vectors_that_serving_uses(cli, pin, tmp_path):
    records = [{"query": q, "candidates": [*PASSAGES.values()], "chosen": 0} for q in ANSWERS]
    data = synthetic.write_jsonl(tmp_path / "a.jsonl", records)
    assert cli("prepare", data, "--out", tmp_path / "ready", "--in-process").status == 0
    prepared, served = embedded(tmp_path / "ready", pin), embedded(records, pin)
    np.testing.assert_allclose(prepared.cosines, served.cosines, atol=1e-5)


def test_words_at_the_end_of_a_text_count(pin):
    lists = embedded([{"query": q, "candidates": [*PASSAGES.values()]} for q in ANSWERS], pin)
    bm25 = Words().fit(lists).compute(lists, {})[:, 0].view(2, 2)
    assert bm25.argmax(dim=1).tolist() == [0, 1]
    assert (bm25[:, 0] != bm25[:, 1]).all()


def test_a_cross_encoder_scores_the_best_part_in_serving_and_in_tuning():
    pin = ModelPin.resolve(CROSS_ENCODER)
    pairs = [(FERRY, FILLER * 15 + text) for text in PASSAGES.values()]
    without, with_answer = served = Pretrained().run(ScorePairs(pin), pairs)[:, 0]
    assert with_answer > without + 5
    tuned = Tunable(pin, 1, torch.device("cpu"))(pairs)
    np.testing.assert_allclose(tuned.detach(), served, atol=1e-3)
