"""A column is typed once, from all its cells."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common import problems_in, written
from pickrank import InputError, Ranker
from synthetic import read_lists


def table(folder, *cells, delimiter=",", name="price", **others):
    """One list, with a candidate for each cell."""
    columns = {"query_id": 1, "candidate_id": range(len(cells)), "chosen": 0, name: cells}
    pd.DataFrame(columns | others).to_csv(folder / "a.csv", sep=delimiter, index=False)
    return folder / "a.csv"


def values(folder, *cells, delimiter=",", name="price", others=None, **reading):
    path = table(folder, *cells, delimiter=delimiter, name=name, **others or {})
    lists = read_lists(path, features=[name, *(others or ())], **reading)
    return lists.candidate_features.values(name)


@pytest.mark.parametrize(
    ("cells", "delimiter", "meant"),
    [
        (["1.274 €", "834 €"], ";", [1274, 834]),
        (["1.274 €", "834 €"], "\t", [1274, 834]),
        (["$1,299", "$899", "-$5"], ",", [1299, 899, -5]),
        (["$1,299", "$2,499"], ",", [1299, 2499]),
        (["1.259", "0.5"], ",", [1.259, 0.5]),
        (["1.259", "2.5", "834"], ";", [1.259, 2.5, 834]),
        (["1.259", "3.104"], ",", [1.259, 3.104]),
        (["1.259", "1259"], ";", [1.259, 1259]),
        (["1,259", "3"], ";", [1.259, 3]),
        (["1.200", "1.249,99"], ";", [1200, 1249.99]),
        (["1 200", "1\u00a0249,99", "1'300"], ";", [1200, 1249.99, 1300]),
        (["1,234,567", "12,34,567", "1,200"], ",", [1234567, 1234567, 1200]),
        (["２９．５", "(3.5)", "−2", "12%", "1e3"], ",", [29.5, -3.5, -2, 12, 1000]),
        (["4.5", "NA", "inf", "-inf", "n/a", "-", "None", "#DIV/0!"], ",", [4.5, *[None] * 7]),
    ],
)
def test_numbers_as_people_write_them(tmp_path, cells, delimiter, meant):
    assert values(tmp_path, *cells, delimiter=delimiter) == meant


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [(["1.259", "3.104"], ";"), (["1,259", "834"], ","), (["1.259", "834"], "\t")],
)
def test_a_mark_that_could_be_either_needs_its_flag(tmp_path, cells, delimiter):
    with pytest.raises(InputError, match=r"'price' has '1.259'.*--decimal point"):
        values(tmp_path, *cells, delimiter=delimiter, skip_bad=True)
    readings = [
        values(tmp_path, *cells, delimiter=delimiter, decimal=d) for d in ("point", "comma")
    ]
    assert sorted(each[0] for each in readings) == [1.259, 1259]


def test_another_column_proves_the_files_decimal_mark(tmp_path):
    others = {"weight": ["0,5", "2,25"]}
    assert values(tmp_path, "1.200", "35", delimiter=";", others=others) == [1200, 35]


def test_the_last_of_many_rows_counts_as_much_as_the_first(tmp_path):
    assert values(tmp_path, *["1.200"] * 1500, "2,5")[::1500] == [1200, 2.5]


@given(st.lists(st.integers(-(10**11), 10**11), min_size=2, max_size=8, unique=True), st.booleans())
def test_any_amounts_in_either_style(tmp_path_factory, cents, is_german):
    swap = str.maketrans(",.", ".," if is_german else ",.")
    cells = [f"{each / 100:,.2f}".translate(swap) for each in cents]
    assert values(tmp_path_factory.mktemp("csv"), *cells) == [each / 100 for each in cents]


@pytest.mark.parametrize(
    ("name", "cells", "meant"),
    [
        ("zip", ["01067", "10115"], ["01067", "10115"]),
        ("shop_id", ["12.0", "7.0"], ["12", "7"]),
        ("size", ["10", "XL", "S"], ["10", "XL", "S"]),
        ("country", ["NA", "DE", "null"], ["NA", "DE", None]),
        ("new", ["TRUE", "false", "NA"], [True, False, None]),
        ("colours", ["red|blue", "red"], [("blue", "red"), ("red",)]),
        ("tags", ["Wood, Desk", "['a b']"], [("Desk", "Wood"), ("a b",)]),
    ],
)
def test_columns_that_are_no_numbers(tmp_path, name, cells, meant):
    assert values(tmp_path, *cells, name=name) == meant


def test_a_few_words_among_numbers_are_missing_and_reported(tmp_path):
    cells = [*map(str, range(30)), "ask us"]
    assert values(tmp_path, *cells)[-2:] == [29, None]
    found = problems_in(table(tmp_path, *cells), features=["price"])
    assert found["mixed_feature"] == (1, "'price', with 1 such as 'ask us'")


def test_numbers_as_json_strings_are_numbers_in_a_file_and_in_a_request(shop):
    candidates = [{"id": id_, "features": {"price": p}} for id_, p in (("p0", "9.5"), ("p1", 20))]
    lists = read_lists([{"candidates": candidates}])
    assert lists.candidate_features.values("price") == [9.5, 20]
    as_number = [candidates[0] | {"features": {"price": 9.5}}, candidates[1]]
    assert Ranker(shop).rank(None, candidates).results == Ranker(shop).rank(None, as_number).results


def test_a_models_own_kinds_count_in_a_file_that_would_suggest_others(shop, tmp_path):
    from pickrank.ingest.reader import Reader

    reader = Reader({"features": ["brand"]}, known=shop.manifest.known, purpose="measure")
    (lists,) = reader.shards(table(tmp_path, "3", "3", name="brand"))
    assert lists.candidate_features.values("brand") == ["3", "3"]


def test_an_id_with_a_thousands_separator_is_its_own(tmp_path):
    rows = [f"{n},{n},a,1" for n in range(300)]
    path = written(
        tmp_path, "a.csv", "query_id,candidate_id,candidate,chosen", *rows, '"1,000",7.0,b,1'
    )
    lists = read_lists(path)
    assert (lists.query_ids[-1], lists.ids[-1], len(lists)) == ("1,000", "7", 301)


def test_groups_that_look_the_same_are_one(tmp_path):
    rows = [f"{n},Ren{e},q,a,1" for n, e in enumerate(["\u00e9", "e\u0301", "\u00e9"])]
    path = written(tmp_path, "a.csv", "query_id,group,query,candidate,chosen", *rows)
    assert set(read_lists(path).groups) == {"Ren\u00e9"}


def test_check_shows_how_each_column_was_read(cli, tmp_path):
    path = table(tmp_path, "1.274 €", "834 €", delimiter=";", timestamp="13/02/2026")
    (part,) = json.loads(cli("check", path, "--feature=price", "--json").out)["layout"]
    assert [tuple(column.values()) for column in part["columns"]] == [
        ("timestamp", "times, day first", "13/02/2026", "2026-02-13T00:00:00+00:00"),
        ("price", "numbers, with a decimal comma", "1.274 €", 1274),
    ]
    assert 'as in "1.274 €" → 1274' in cli("check", path, "--feature=price").out
