import synthetic
from common import RECORD, REQUEST
from pickrank.stored.bundle import save_bundle
from pickrank.training.pipeline import train_model
from pickrank.training.stages import InProcessRunner
from servers import api_client


def test_ids_from_the_catalogue_mix_with_new_items(tmp_path):
    renamed = {"i0": "007", "i1": "7"}
    catalogue = [
        item | {"id": renamed.get(item["id"], item["id"])} for item in synthetic.catalogue()
    ]
    plan = synthetic.plan(synthetic.records(300), catalogue=catalogue, epochs=2)
    save_bundle(train_model(plan, InProcessRunner()), tmp_path / "bundle")
    new = {"id": "new", "embedding": RECORD["query"]["embedding"][::-1]}
    with api_client(tmp_path / "bundle") as client:

        def rank_with_new(known):
            return client.post("/v1/rank", json=REQUEST | {"candidates": [*known, new]}).json()

        by_id = rank_with_new([{"id": "007"}, {"id": 7}])
        spelled_out = rank_with_new(catalogue[:2])
        unknown = rank_with_new([{"id": "07"}])
    assert {result["id"] for result in by_id["results"]} == {"007", "7", "new"}
    assert by_id["results"] == spelled_out["results"]
    assert "the id '07' is not in the catalogue" in unknown["detail"]
