"""Cohere's and text-embeddings-inference's routes, on a model that reads text."""

import cohere
import httpx2
import pytest
from scipy.special import expit

from common import TEXT_QUERY
from servers import api_server

pytestmark = pytest.mark.slow


TEXTS = ["Close account", "Forgot password", "Track an order"]


@pytest.fixture(scope="module")
def client(text_folder):
    with api_server(text_folder) as url, httpx2.Client(base_url=url, trust_env=False) as client:
        yield client


def test_the_official_client_gets_our_relevance(client):
    ours = client.post("/v1/rank", json={"query": TEXT_QUERY, "candidates": TEXTS}).json()[
        "results"
    ]
    theirs = cohere.ClientV2("any", base_url=str(client.base_url))
    results = theirs.rerank(model="any", query=TEXT_QUERY, documents=TEXTS, top_n=10).results
    expected = [(result["index"], result["relevance"]) for result in ours]
    assert [(result.index, result.relevance_score) for result in results] == expected
    with pytest.raises(cohere.BadRequestError, match="documents is empty"):
        theirs.rerank(model="any", query=TEXT_QUERY, documents=[])
    with pytest.raises(cohere.UnprocessableEntityError, match="top_n"):
        theirs.rerank(model="any", query=TEXT_QUERY, documents=TEXTS, top_n=0)
    assert len(theirs.rerank(model="any", query=TEXT_QUERY, documents=TEXTS, top_n=1).results) == 1


def test_teis_shapes(client):
    empty = client.post("/rerank", json={"query": TEXT_QUERY, "texts": []})
    assert empty.status_code == 400
    assert empty.json()["error_type"] == "Empty"
    body = {"query": TEXT_QUERY, "texts": [*TEXTS, TEXTS[1]], "return_text": True}
    results = client.post("/rerank", json=body).json()
    assert [(r["index"], r["text"]) for r in results[:2]] == [(3, TEXTS[1]), (1, TEXTS[1])]
    raw = client.post("/rerank", json=body | {"raw_scores": True}).json()
    assert [expit(r["score"]) for r in raw] == pytest.approx([r["score"] for r in results])
    assert "reranker" in client.get("/info").json()["model_type"]
    assert client.get("/health").status_code == 200


def test_the_older_client_gets_its_documents_back(client):
    theirs = cohere.Client("any", base_url=str(client.base_url))
    documents = [{"text": TEXTS[0]}, *TEXTS[1:]]
    reply = theirs.rerank(query=TEXT_QUERY, documents=documents, top_n=1, return_documents=True)
    assert [(result.index, result.document.text) for result in reply.results] == [(1, TEXTS[1])]
    plain = client.post("/v1/rerank", json={"query": TEXT_QUERY, "documents": documents}).json()
    assert plain["results"][0].keys() == {"index", "relevance_score"}
    with pytest.raises(cohere.BadRequestError, match="documents is empty"):
        theirs.rerank(query=TEXT_QUERY, documents=[])


def test_rank_fields_are_read_in_order_and_documents_keep_their_other_fields(client):
    theirs = cohere.Client("any", base_url=str(client.base_url))
    documents = [
        {"title": TEXTS[0], "text": TEXTS[1], "url": "a"},
        {"title": TEXTS[1], "text": TEXTS[2], "url": "b"},
        {"title": TEXTS[2], "year": 2024},
    ]

    def ranked(documents, **more):
        return theirs.rerank(query=TEXT_QUERY, documents=documents, **more).results

    by_title = ranked(documents, rank_fields=["title"], return_documents=True)
    assert by_title[0].document.dict() == documents[1]
    assert ranked(documents[:2])[0].index == 0
    joined = [f"{TEXTS[1]}\n{TEXTS[0]}", f"{TEXTS[2]}\n{TEXTS[1]}", f"{TEXTS[2]}\n2024"]
    assert ranked(documents, rank_fields=["text", "title", "year"]) == ranked(joined)
    with pytest.raises(cohere.UnprocessableEntityError, match=r"documents\[2\]: has no .*text"):
        ranked(documents)


def test_haystacks_jina_ranker_gets_its_documents_in_order(client, monkeypatch):
    monkeypatch.setenv("HAYSTACK_TELEMETRY_ENABLED", "False")
    from haystack import Document
    from haystack.utils import Secret
    from haystack_integrations.components.rankers.jina import JinaRanker

    url = str(client.base_url.join("/v1/rerank"))
    theirs = JinaRanker(api_key=Secret.from_token("any"), base_url=url)
    documents = [Document(content=text) for text in TEXTS]
    result = theirs.run(TEXT_QUERY, [*documents, Document()])
    assert len(result["documents"]) == 4
    assert result["documents"][0].content == TEXTS[1]
    words = len(" ".join([TEXT_QUERY, *TEXTS]).split())
    assert result["meta"] == {"model": "test", "usage": {"total_tokens": words}}
    assert len(theirs.run(TEXT_QUERY, documents, top_k=1)["documents"]) == 1
    with pytest.raises(RuntimeError, match="limit"):
        theirs.run(TEXT_QUERY, documents * 4000)


def test_coheres_body_at_teis_route_gets_coheres_reply(client):
    body = {"model": "any", "query": TEXT_QUERY, "documents": TEXTS, "top_n": 2}
    body["return_documents"] = True
    results = client.post("/rerank", json=body).json()["results"]
    assert results == client.post("/v1/rerank", json=body).json()["results"]
    assert [len(results), results[0]["document"]] == [2, {"text": TEXTS[1]}]
    for wrong, cause in [(body | {"top_n": 0}, "top_n: "), ({"query": "hi"}, "texts: ")]:
        assert client.post("/rerank", json=wrong).json()["error"].startswith(cause)


def test_a_client_can_split_a_list_merge_by_score_and_filter(client):
    good = ["Reset your password", "Recover a forgotten password", "Change a lost password"]
    texts = [*good, *(f"Sailing, part {number}" for number in range(29)), "Bananas are yellow"]

    def scores(some):
        results = client.post("/rerank", json={"query": TEXT_QUERY, "texts": some}).json()
        return {some[result["index"]]: result["score"] for result in results}

    merged = scores(texts[:32]) | scores(texts[32:])
    assert merged == pytest.approx(scores(texts), abs=1e-4)
    assert {text for text, score in merged.items() if score > 0.3} == set(good)


def test_a_long_text_is_cut_from_either_end_or_refused(client):
    body = {"query": TEXT_QUERY, "texts": ["Account help", "horse " * 17_000 + "password " * 300]}

    def score(**changes):
        results = client.post("/rerank", json=body | changes | {"raw_scores": True}).json()
        return next(result["score"] for result in results if result["index"] == 1)

    start, end = (score(texts=["Account help", word * 300]) for word in ("horse ", "password "))
    assert end > start + 0.5
    assert score() == pytest.approx(start, abs=0.01)
    assert score(truncation_direction="Left") > end - 0.01  # One of its parts is only that end.
    refused = client.post("/rerank", json=body | {"truncate": False})
    assert refused.status_code == 422
    assert refused.json()["error_type"] == "Validation"
    assert "texts[1] is longer" in refused.json()["error"]


def test_a_client_that_names_no_model_may_send_null(client):
    body = {"model": None, "query": "tea", "documents": ["coffee", "tea"]}
    assert client.post("/v1/rerank", json=body).status_code == 200
