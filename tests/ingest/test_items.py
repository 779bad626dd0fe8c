import pytest

from common import TOOLS, as_read, unused_in, written
from pickrank import InputError
from pickrank.ingest.reader import Reader


def test_an_items_text_does_not_depend_on_the_order_of_its_fields():
    fields = {"id": "a", "size": "large", "colour": "red", "title": "Mug"}
    for item in (fields, dict(reversed(fields.items()))):
        assert Reader({"catalogue": [item]}).catalogue.contents.texts.tolist() == ["Mug red large"]


def texts_of(catalogue):
    return Reader({"catalogue": catalogue}).catalogue.contents.texts.tolist()


@pytest.mark.parametrize(
    "value",
    [
        *("$9.99", "9,50 €", "EUR 12", "12%", "-3.5", "1e-5", "NaN", "#DIV/0!", "#N/A", "TRUE"),
        *(
            "2026-03-04",
            "2026-03-04T09:30:00Z",
            "04/03/2026 9:30 AM",
            "4 Mar 2026",
            "March 4, 2026",
        ),
        "https://shop.example/mug.jpg",
    ],
)
def test_a_value_that_describes_nothing_stays_out_of_the_text(value):
    assert texts_of([{"id": "a", "title": "Mug", "size": "12 oz", "extra": value}]) == ["Mug 12 oz"]


def test_a_title_may_be_a_number():
    films = [
        {"id": "a", "title": "1984", "genre": "drama"},
        {"id": "b", "title": 300, "year": 2006},
    ]
    assert texts_of(films) == ["1984 drama", "300"]


def test_an_image_url_is_passed_over_and_listed():
    items = [
        {"id": item["id"], "title": item["text"], "image": "https://a.example/x"} for item in TOOLS
    ]
    record = {"query": "cut", "candidates": [{"id": "saw"}], "chosen": []}
    assert as_read([record], catalogue=items) == [("cut", ["Hand saw"], [0])]
    assert unused_in([record], catalogue=items) == {"image": None}


def test_a_catalogues_other_columns_are_features_of_their_own_kinds(tmp_path):
    header = "id;title;Price;in stock;genres;maker_id;added;size"
    rows = ["a;1917;9,50 €;TRUE;war|drama;12;2026-03-04;XL", "b;Up;#N/A;false;;007;;10"]
    catalogue = Reader({"catalogue": written(tmp_path, "a.csv", header, *rows)}).catalogue
    assert catalogue.contents.texts.tolist() == ["1917 war drama XL", "Up"]
    assert catalogue.contents.features.rows() == [
        {
            "price": 9.5,
            "in_stock": True,
            "genres": ("drama", "war"),
            "maker_id": "12",
            "size": "XL",
        },
        {"in_stock": False, "maker_id": "007", "size": "10"},
    ]


def test_the_flags_for_the_data_do_not_rename_the_catalogues_columns(tmp_path):
    data = written(tmp_path, "a.csv", "text,kind", "cut it,saw")
    columns = {"query": "text", "chosen": "kind"}
    by_kind = [{"kind": item["id"], "description": item["text"]} for item in TOOLS]
    for items in (TOOLS, by_kind):
        ((_, texts, labels),) = as_read(data, columns=columns, catalogue=items)
        assert (texts, labels) == ([item["text"] for item in TOOLS], [1, 0, 0])


def test_a_shops_export_has_one_item_for_each_handle(tmp_path):
    header = "Handle,Title,Tags,Variant Price,Variant Inventory Policy,Variant Weight Unit"
    rows = [
        'oak,Oak lamp,"Wood, Desk",49.00,deny,kg',
        "oak,,,59.00,deny,kg",
        "tin,Tin lamp,Metal,29.00,deny,kg",
    ]
    path = written(tmp_path, "a.csv", header, *rows)
    with pytest.raises(InputError, match="--column id=Handle"):
        Reader({"catalogue": path})
    reader = Reader({"catalogue": path, "columns": {"id": "Handle"}})
    items = reader.catalogue.contents
    assert items.texts.tolist() == ["Oak lamp Wood, Desk", "Tin lamp Metal"]
    assert items.features.values("tags") == [("Desk", "Wood"), ("Metal",)]
    assert items.features.values("variant_price") == [49, 29]
    assert reader.problems.as_rows()[0]["kind"] == "variant_row"


def test_a_catalogues_id_is_never_guessed(tmp_path):
    films = written(tmp_path, "a.csv", "movieId,title,genres", "1,Up,Animation|Comedy")
    with pytest.raises(InputError, match=r"needs an `id`; name it with --column id=movieId$"):
        Reader({"catalogue": films})
    record = {"query": "cut", "candidates": [{"id": "saw"}], "chosen": ["saw"]}
    with pytest.raises(InputError, match="--column id=sku"):
        as_read([record], catalogue=[{"sku": "saw", "title": "Hand saw", "category": "tools"}])
