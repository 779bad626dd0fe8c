"""`Lists`, and the code that loops over its columns."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import synthetic
from pickrank.data.contents import Contents
from pickrank.data.lists import LIST_COLUMNS, EmbeddedLists, Lists, Outcome
from pickrank.data.prepared import save_prepared
from pickrank.model.answering import as_lists
from pickrank.schema.parsing import parse
from pickrank.schema.requests import RankRequest
from pickrank.settings import Limits
from pickrank.system.storage import Location
from synthetic import read_lists

RECORDS = [
    {
        "query_id": f"q{number}",
        "group": f"user-{number}",
        "timestamp": 1e9 + number,
        "query": {"text": f"query {number}", "features": {"new": number > 0}},
        "history": ["a", {"id": "b", "text": "bee", "features": {"size": 2}}][:number] or None,
        "candidates": [
            {"id": f"{number}-{at}", "text": f"item {at}", "base_score": at, "propensity": 0.25}
            | {"features": {"price": at / 2 or None, "brand": f"b{at}", "tags": ["x", "y"][:at]}}
            for at in range(number + 2)
        ],
        "chosen": [f"{number}-1"],
    }
    for number in range(3)
]


def stored_columns(lists):
    """All but the places, which name where the lists were read from."""
    return as_json(lists, (column for column in LIST_COLUMNS if column is not Lists.places))


def as_json(table, columns):
    return {column.name: column.kind.to_json(table.columns[column.name]) for column in columns}


def test_every_column_survives_slicing_and_joining():
    lists = read_lists(RECORDS)
    again = Lists.joined([lists[np.array([0])], lists[np.array([1, 2])]])
    np.testing.assert_equal(as_json(again, LIST_COLUMNS), as_json(lists, LIST_COLUMNS))
    np.testing.assert_equal(
        stored_columns(lists[np.array([2])]), stored_columns(read_lists(RECORDS[2:]))
    )


def test_every_column_survives_parquet(tmp_path):
    lists = read_lists(RECORDS).with_columns(pair_scores=np.arange(2.0 + 3 + 4))
    save_prepared([lists], Location.of(tmp_path / "prepared"))
    loaded = read_lists(tmp_path / "prepared")
    np.testing.assert_equal(stored_columns(loaded), stored_columns(lists))
    for side in ("queries", "items"):
        ours, theirs = (as_json(getattr(each, side), Contents.declared) for each in (loaded, lists))
        assert ours == theirs


def test_a_file_from_before_a_column_gives_its_default(tmp_path):
    save_prepared([read_lists(RECORDS)], Location.of(tmp_path / "prepared"))
    file = tmp_path / "prepared/lists-00000.parquet"
    pq.write_table(pq.read_table(file).drop_columns(["shown_shares", "propensities"]), file)
    loaded = read_lists(tmp_path / "prepared")
    assert loaded.shown_shares.tolist() == [1, 1, 1]
    assert np.isnan(loaded.propensities).all()


def test_lists_with_a_missing_vector_are_not_embedded():
    lists = read_lists([{"query": [1, 0], "candidates": [[0, 1], "only text"]}])
    assert lists.items.has_embedding.tolist() == [True, False]
    with pytest.raises(ValueError, match="have not been embedded"):
        EmbeddedLists.of(lists)


def test_each_outcome_and_its_picks():
    lists = read_lists(synthetic.labelled([1, 2, 0], [0, 0], [1, 1]))
    assert lists.outcomes.tolist() == [Outcome.PICKED, Outcome.NO_PICK, Outcome.TIE]
    assert np.flatnonzero(lists.picked).tolist() == [1, 5, 6]


def test_a_request_has_no_outcome_yet(model):
    request = parse(RankRequest, synthetic.records(1)[0])
    lists = as_lists(model, request, Limits())
    assert lists.outcomes.tolist() == [Outcome.NOT_KNOWN]
    assert not lists.picked.any()
