from datetime import datetime

import pandas as pd
import pytest

from common import SHOP_TABLE
from pickrank import InputError
from pickrank.data.readers.dates import Dates
from synthetic import read_lists


def test_an_ambiguous_date_needs_its_order():
    table = SHOP_TABLE.assign(timestamp="01/02/2026")
    with pytest.raises(InputError, match=r"'01/02/2026' could have the day or the month first"):
        read_lists(table)
    assert read_lists(table, dates="dmy").timestamps[0] == pd.Timestamp("2026-02-01").timestamp()


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        ("46085.5", "2026-03-04T12:00:00Z"),
        ("46085,5", "2026-03-04T12:00:00Z"),
        (46085, "2026-03-04T00:00:00Z"),
        (20260304093000, "2026-03-04T09:30:00Z"),
        ("1772616600000", "2026-03-04T09:30:00Z"),
        ("2026-03-04T09:30:00+02:00[Europe/Paris]", "2026-03-04T07:30:00Z"),
        ("2026-03-04T09:30[Europe/Paris]", "2026-03-04T08:30:00Z"),
    ],
)
def test_other_programs_times(value, meant):
    assert Dates(None).read(value, "row") == datetime.fromisoformat(meant)


def test_a_column_that_counts_seconds_is_not_read_as_days():
    dates = Dates(None)
    assert [dates.seconds(value, "row") for value in (5, 46085)] == [5, 46085]
    assert Dates("unix").seconds(46085, "row") == 46085
    dates = Dates(None)
    dates.read(46085, "row 1")
    with pytest.raises(InputError, match=r"row 2: .*--dates unix"):
        dates.read(99_000, "row 2")
