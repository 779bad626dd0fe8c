import pandas as pd
import pytest

from common import SHOP_TABLE
from pickrank import InputError
from synthetic import read_lists


def test_an_ambiguous_date_needs_its_order():
    table = SHOP_TABLE.assign(timestamp="01/02/2026")
    with pytest.raises(InputError, match=r"'01/02/2026' could have the day or the month first"):
        read_lists(table)
    assert read_lists(table, dates="dmy").timestamps[0] == pd.Timestamp("2026-02-01").timestamp()
