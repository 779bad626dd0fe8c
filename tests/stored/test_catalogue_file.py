import shutil
from dataclasses import replace

import numpy as np
import psutil
import pytest

import buyers
import synthetic
from pickrank import InputError, Ranker
from pickrank.data.mapped_vectors import MappedVectors
from pickrank.model.item_changes import IS_REMOVED, with_changes
from pickrank.stored.bundle import load_bundle
from servers import api_client

REQUESTS = [
    {"query": {"id": "s3-1"}, "top_n": 10},
    {"query": {"id": "s7-2"}, "top_n": 10, "filter": {"price": {"max": 1}}},
    {"query": None, "history": ["s3-1", "s3-2"], "top_n": 10},
    {"query": None, "candidates": [{"id": "s3-2"}, {"id": "s4-4"}]},
]
CHANGES = {
    "twin": {"id": "twin", "embedding": buyers.CATALOGUE[3 * buyers.PER_SHELF + 1]["embedding"]},
    "s3-2": buyers.CATALOGUE[3 * buyers.PER_SHELF + 2] | {IS_REMOVED: True},
    "s7-0": buyers.CATALOGUE[7 * buyers.PER_SHELF] | {"features": {"price": 9}},
}


@pytest.fixture
def large(monkeypatch):
    """Makes a catalogue of 500 items count as large from then on."""

    def lower_the_bounds():
        for module in ("data.catalogue", "stored.catalogue_file"):
            monkeypatch.setattr(f"pickrank.{module}.MOST_HELD", 100)
        for module in ("system.shared_files", "serving.coordinator"):
            monkeypatch.setattr(f"pickrank.{module}.PIECE_BYTES", 10_000)

    return lower_the_bounds


def results(model):
    return [Ranker(model).rank(**request).results for request in REQUESTS]


def test_a_mapped_catalogue_answers_as_a_held_one_and_stays_mapped(recommender_folder, large):
    held = load_bundle(recommender_folder)
    expected = results(held), results(with_changes(held, CHANGES))
    large()
    mapped = load_bundle(recommender_folder)
    changed = with_changes(mapped, CHANGES)
    assert (results(mapped), results(changed)) == expected
    assert expected[1][0][0].id == "twin"
    assert synthetic.digest_of(mapped) == synthetic.digest_of(held)
    vectors = changed.catalogue.current.contents.embeddings
    assert isinstance(vectors, MappedVectors)
    assert np.shares_memory(vectors.matrix, mapped.catalogue.contents.embeddings.matrix)


def test_a_server_maps_one_copy_that_outlives_the_folder(recommender_folder, large, home, tmp_path):
    expected = [each.id for each in results(load_bundle(recommender_folder))[0]]
    folder = shutil.copytree(recommender_folder, tmp_path / "copy")
    large()
    with api_client(folder) as client:
        (folder / "catalogue.arrow").write_bytes(b"")
        (copy,) = (home / "mapped").iterdir()
        assert str(copy) in {each.path for each in psutil.Process().memory_maps()}
        found = client.post("/v1/rank", json=REQUESTS[0]).json()["results"]
    assert [each["id"] for each in found] == expected


@pytest.mark.parametrize("is_large", [False, True])
def test_a_damaged_file_is_refused_and_a_damaged_copy_is_made_anew(
    recommender_folder, large, is_large, tmp_path
):
    if is_large:
        large()
    folder = shutil.copytree(recommender_folder, tmp_path / "copy")
    content = bytearray((folder / "catalogue.arrow").read_bytes())
    content[len(content) // 2] ^= 1
    (folder / "catalogue.arrow").write_bytes(content)
    with pytest.raises(InputError, match=r"catalogue\.arrow: is damaged"):
        load_bundle(folder)
    assert len(load_bundle(recommender_folder).catalogue) == 501


def test_retired_items_and_features_of_every_kind_come_back(recommender, tmp_path):
    model = replace(recommender, catalogue=replace(recommender.catalogue, retired=2))
    old, new = model.catalogue, load_bundle(synthetic.saved(model, tmp_path / "b")).catalogue
    assert (len(new), new.ids.tolist()) == (499, old.ids.tolist())
    assert new.contents.features.rows() == old.contents.features.rows()
    assert new.contents.keys().tolist() == new.contents.with_columns().keys().tolist()
