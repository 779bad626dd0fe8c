"""Tables as spreadsheets save them."""

import pandas as pd
import pytest

from common import SHOP_TABLE, assert_reads_as_shop
from synthetic import read_lists


def csv(table=SHOP_TABLE, **options):
    return table.to_csv(index=False, **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + csv(lineterminator="\r\n"),
        csv(sep=";"),
        csv(SHOP_TABLE.rename(columns=lambda name: f" {name.replace('_', ' ').title()} ")),
        "Picks, March to April\n\n" + csv() + ",,,,,,\n\n",
        csv(SHOP_TABLE.assign(chosen=SHOP_TABLE.chosen.map({1: "TRUE", 0: "FALSE"}))),
        csv(SHOP_TABLE.assign(chosen=SHOP_TABLE.chosen.map({1: "Yes", 0: ""}))),
        *(
            csv(
                SHOP_TABLE.assign(
                    timestamp=pd.to_datetime(SHOP_TABLE.timestamp).dt.strftime(spelling)
                )
            )
            for spelling in ("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%d %b %Y %X")
        ),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert_reads_as_shop(tmp_path / "a.csv")


def test_decimal_commas(tmp_path):
    scores = [0.5, -1.25, 1234.5, 3.0, 0.125]
    (tmp_path / "a.csv").write_text(csv(SHOP_TABLE.assign(base_score=scores), sep=";", decimal=","))
    assert list(read_lists(tmp_path / "a.csv").base_scores) == scores
