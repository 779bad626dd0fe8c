from datetime import datetime

import pandas as pd
import pytest

from common import GOOD_RECORD, SHOP_TABLE
from pickrank import InputError
from synthetic import read_lists


def seconds(*cells, **reading):
    records = [GOOD_RECORD | {"timestamp": cell} for cell in cells]
    return read_lists(records, **reading).timestamps.tolist()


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
        ("1772616600000000", "2026-03-04T09:30:00Z"),
        (1772616600.25, "2026-03-04T09:30:00.25Z"),
        (20260304, "2026-03-04T00:00:00Z"),
        ("Sun Mar 01 2026 10:00:00 GMT+0800 (China Standard Time)", "2026-03-01T02:00:00Z"),
        ("2026-03-01 10:00:00 UTC+02:00", "2026-03-01T08:00:00Z"),
        ("2026-03-01T10:00:00.5-03:30", "2026-03-01T13:30:00.5Z"),
        ("04.03.26 9:30", "2026-03-04T09:30:00Z"),
        (datetime.fromisoformat("2026-03-01T10:00+01:00"), "2026-03-01T09:00:00Z"),
        ("2026-03-04T09:30[Europe/Paris]", "2026-03-04T08:30:00Z"),
    ],
)
def test_other_programs_times(value, meant):
    assert seconds(value) == [datetime.fromisoformat(meant).timestamp()]


def test_a_column_that_counts_seconds_is_not_read_as_days():
    assert seconds(46085, 5) == [46085, 5]
    assert seconds(46085, 99_000) == [46085, 99_000]
    assert seconds(46085, dates="unix") == [46085]


def test_the_whole_column_proves_the_order_of_day_and_month():
    assert seconds("01/02/2026", "13/02/2026") == seconds("2026-02-01", "2026-02-13")
    assert seconds("01/02/2026", "02/13/2026") == seconds("2026-01-02", "2026-02-13")


@pytest.mark.parametrize("stray", ["81", "March", "2026-13-45", "10:00 XYZ 2026-03-01"])
def test_a_stray_cell_among_dates_is_reported(stray):
    with pytest.raises(InputError, match=f"record 3: timestamp: '{stray}' is not a date"):
        seconds("13-03-2021 05:03", "29-01-2021 07:01", stray)
