import shoppers
from common import REQUEST
from pickrank import Ranker
from servers import api_client


def test_a_request_with_unused_fields_passes_and_its_reply_notes_them(bundle_folder):
    candidates = [candidate | {"basescore": 1} for candidate in REQUEST["candidates"]]
    with api_client(str(bundle_folder)) as client:
        plain = client.post("/v1/rank", json=REQUEST).json()
        odd = client.post("/v1/rank", json=REQUEST | {"topn": 1, "candidates": candidates}).json()
        inputs = {"inputs": [REQUEST["query"] | {"price": 3}]}
        single = client.post("/v1/uncertainty", json=inputs).json()
    assert (plain["notes"], plain["results"]) == ([], odd["results"])
    assert odd["notes"] == [
        "the field 'topn' is not used; did you mean 'top_n'?",
        "the field 'candidates[].basescore' is not used; did you mean 'base_score'?",
    ]
    assert single["notes"] == ["the field 'inputs[].price' is not used"]


def test_an_id_of_the_catalogue_that_is_sent_as_a_text_gets_a_note(shop):
    ranker, request = Ranker(shop), shoppers.records(1)[0]
    known, vector = shop.catalogue.ids[0], [1.0] * shop.dim
    as_text = [{"text": known, "embedding": vector}]
    (note,) = ranker.rank(request["query"], as_text).notes
    assert note.endswith(f'send {{"id": "{known}"}}')
    assert ranker.rank(request["query"], [{"id": known}]).notes == []
