import pytest

from common import as_read, problems_in
from pickrank import InputError
from pickrank.data.prepared import save_prepared
from pickrank.ingest.categories import readable
from pickrank.ingest.reader import Reader
from pickrank.system.storage import Location
from synthetic import read_lists


def rows(*categories):
    return [{"text": f"text {n}", "category": name} for n, name in enumerate(categories)]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("card_arrival", "card arrival"),
        ("AddToPlaylist", "Add To Playlist"),
        ("RateABook", "Rate A Book"),
        ("billing.late-fee", "billing late fee"),
        ("Wi-Fi and iPhone", "Wi-Fi and iPhone"),
        ("_", "_"),
    ],
)
def test_a_name_is_made_readable(name, words):
    assert readable(name) == words


def test_other_spellings_are_one_category_under_the_commonest():
    data = rows("Top Up", "top_up", "top_up", "C++", "C++", "C", "C", "NaN")
    assert read_lists(data).ids[:3].tolist() == ["C", "C++", "top_up"]
    assert [labels.index(1) for _, _, labels in as_read(data)[:3]] == [2, 2, 2]
    assert problems_in(data) == {"respelt_category": (1, "'Top Up' for 'top_up'")}


def test_a_catalogue_describes_some_and_several_files_share_all():
    catalogue = [{"id": "top_up", "text": "Add money to a card"}]
    data = [rows("TOP_UP", "fees", "fees"), rows("pin", "pin")]
    texts = {tuple(texts) for _, texts, _ in as_read(data, catalogue=catalogue)}
    assert texts == {("Add money to a card", "fees", "pin")}
    assert problems_in(data, catalogue=catalogue)["new_category"] == (2, "'fees'")


def test_a_model_is_measured_on_its_own_categories(tmp_path):
    known = Reader().dataset(rows("fees", "pin"), Location.of(tmp_path)).catalogue
    reader = Reader(catalogue=known, purpose="measure")
    (lists,) = reader.dataset(rows("pin", "loan"), Location.of(tmp_path))
    assert (lists.ids.tolist(), lists.labels.tolist()) == (["fees", "pin"], [0, 1])
    assert reader.problems.as_rows()[0]["examples"] == ["record 2 ('loan')"]


def test_many_categories_are_read_unless_nearly_every_row_has_its_own(monkeypatch):
    monkeypatch.setenv("PICKRANK_MAX_CANDIDATES", "2")
    assert len(read_lists(rows(*"abcabc"))) == 6
    with pytest.raises(InputError, match="nearly every row has a category of its own"):
        read_lists(rows("a", "b", "c"), skip_bad=True)


def test_a_model_keeps_its_categories_beside_a_partial_catalogue_or_prepared_data(tmp_path):
    spill = Location.of(tmp_path)
    known = Reader().dataset(rows("fees", "change_pin"), spill).catalogue
    new = Reader().dataset(rows("Change PIN", "loan"), spill)
    save_prepared(new, spill / "prepared", new.catalogue)
    partial = {"catalogue": [{"id": "loan", "text": "Borrow money"}]}
    for data, reading in ((tmp_path / "prepared", {}), (rows("Change PIN", "loan"), partial)):
        (lists,) = Reader(reading, catalogue=known).dataset(data, spill)
        assert sorted(lists.ids[:3]) == ["change_pin", "fees", "loan"]
        assert lists.ids[lists.picked].tolist() == ["change_pin", "loan"]
    (lists,) = Reader(catalogue=known, purpose="measure").dataset(tmp_path / "prepared", spill)
    assert lists.ids.tolist() == ["change_pin", "fees"]


def test_several_categories_in_one_cell_are_reported_or_refused():
    assert problems_in(rows("fees", "fees;pin", "fees;pin"))["joined_category"] == (1, "'fees;pin'")
    with pytest.raises(InputError, match="has a 0 or 1 for each category"):
        problems_in(rows([0, 1, 0]))
