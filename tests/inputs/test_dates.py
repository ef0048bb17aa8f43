"""Dates are read in their usual spellings, and the order of day and month is never guessed."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from polareval.errors import PolarevalError
from polareval.inputs.formats.columns import EVIDENCE_ROWS
from polareval.inputs.sources import FileOptions, open_source

LATE = EVIDENCE_ROWS + 500


def times(cells, date_format=None):
    source = open_source(pl.DataFrame({"t": cells}), [], FileOptions(date_format=date_format))
    return source.read({"t": "time"}).to_series()


@pytest.mark.parametrize(
    "cell",
    [
        *["2026-03-31", " 2026-3-31 ", "2026/03/31", "2026.03.31", "20260331", "2026-03-31 00:00:00"],
        *["31/03/2026", "3/31/2026", "31.03.2026", "31. 3. 2026", "31-03-26", "3/31/26 0:00"],
        *["31 Mar 2026", "31-Mar-26", "31MAR2026", "March 31, 2026", "Tuesday, March 31, 2026"],
        *[20260331, 20260331.0, 1774915200, 1774915200000],
    ],
)
def test_a_day_is_a_date_in_any_usual_spelling(cell):
    assert times([cell, None]).to_list() == [date(2026, 3, 31), None]


@pytest.mark.parametrize(
    "cell",
    [
        *["2026-03-31T16:05:00", "2026-03-31 16:05", "2026-03-31 16:05:00.000000000", "31.03.2026 16:05"],
        *["3/31/2026 4:05 PM", "3/31/2026, 4:05:00 pm", "31MAR2026:16:05:00", 1774973100, 1774973100.25],
    ],
)
def test_a_time_of_day_is_kept(cell):
    assert times([cell]).to_list() == [datetime(2026, 3, 31, 16, 5)]


@pytest.mark.parametrize("cell", ["2026-03", "03/2026", "March 2026"])
def test_a_month_is_its_first_day(cell):
    assert times([cell]).to_list() == [date(2026, 3, 1)]


def test_a_late_time_of_day_is_not_cut_off():
    result = times(["2026-03-31"] * LATE + ["2026-03-31 16:05"])
    assert result.tail(2).to_list() == [datetime(2026, 3, 31), datetime(2026, 3, 31, 16, 5)]


@pytest.mark.parametrize(
    ("zone", "hours"), [("Z", 0), (" UTC", 0), ("+00", 0), ("-05:00", -5), (" +0200", 2), ("+05:30", 5.5)]
)
def test_one_offset_is_kept_so_that_days_start_at_the_writers_midnight(zone, hours):
    moment = times([f"2026-03-31 23:30:00{zone}"]).item()
    assert moment.replace(tzinfo=None) == datetime(2026, 3, 31, 23, 30)
    assert moment.utcoffset() == timedelta(hours=hours)


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "America/St_Johns", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_summer_and_winter_offsets_keep_the_writers_clock_and_the_instant(zone):
    start = datetime(2026, 1, 1, tzinfo=UTC)
    written = [(start + timedelta(hours=2 * step)).astimezone(ZoneInfo(zone)).isoformat() for step in range(4000)]
    assert [moment.isoformat() for moment in times(written)] == written


def test_offsets_that_no_zone_has_become_utc():
    result = times(["2026-03-28T12:00:00+01:00"] * LATE + ["2026-03-28T12:00:00-05:00"])
    assert result.dtype.time_zone == "UTC"
    assert result.tail(2).to_list() == [datetime(2026, 3, 28, hour, tzinfo=UTC) for hour in (11, 17)]


def test_times_with_and_without_an_offset_are_refused():
    with pytest.raises(PolarevalError, match='"2026-03-01 10:00" has no UTC offset'):
        times(["2026-03-01 10:00Z", "2026-03-01 10:00"])


@pytest.mark.parametrize(("late", "expected"), [("13/04/2026", date(2026, 4, 3)), ("04/13/2026", date(2026, 3, 4))])
def test_one_late_cell_settles_the_order(late, expected):
    assert times(["03/04/2026"] * LATE + [late])[0] == expected


@pytest.mark.parametrize("cells", [["03/04/2026"], ["01/01/2026"] * LATE + ["03/04/2026"]])
def test_an_open_order_is_asked_for(cells):
    with pytest.raises(PolarevalError, match=r'"03/04/2026" can be .*"%d/%m/%Y"\) or .*--date-format "%m/%d/%Y"'):
        times(cells)


def test_a_year_of_two_digits_may_come_first():
    with pytest.raises(PolarevalError, match="%y/%m/%d"):
        times(["26/03/01"] * LATE + ["26/03/02"])


@pytest.mark.parametrize(
    ("cell", "date_format", "expected"),
    [
        ("03/04/2026", "%d/%m/%Y", date(2026, 4, 3)),
        ("03/04/2026", "%m/%d/%Y", date(2026, 3, 4)),
        ("03/04/26 16:05", "%m/%d/%Y", datetime(2026, 3, 4, 16, 5)),
        ("Mar-26", "%b-%y", date(2026, 3, 1)),
        ("2026年3月4日", "%Y年%m月%d日", date(2026, 3, 4)),
        ("04032026", "%d%m%Y", date(2026, 3, 4)),
        (202603, "%Y%m", date(2026, 3, 1)),
        ("46085", "excel", date(2026, 3, 4)),
        (46085.75, "excel", datetime(2026, 3, 4, 18)),
        ("46085", "integer", 46085),
    ],
)
def test_a_given_format_decides(cell, date_format, expected):
    assert times([cell], date_format).to_list() == [expected]


@pytest.mark.parametrize(
    ("cells", "date_format", "message"),
    [
        (["2026-02-28", "2026-02-30"], None, 'Row 1 .*, column "t": "2026-02-30" is not a date'),
        (["13/01/2026", "14/01/2026", "01/13/2026"], None, '"01/13/2026" is not a date'),
        (["soon"], None, '"soon" is not a date'),
        ([20260301, 20261301], None, '"20261301" is not a date'),
        (["46085"], None, '--date-format "excel"'),
        (["46085.75"], None, '--date-format "excel"'),
        (["13/01/2026"], "%m/%d/%Y", 'does not match the date format "%m/%d/%Y"'),
        (["13/01/2026"], "dd/mm/yyyy", "is not a date format"),
        (["13/01/2026"], "%Q", "is not a date format"),
    ],
)
def test_what_is_no_date_is_refused(cells, date_format, message):
    with pytest.raises(PolarevalError, match=message):
        times(cells, date_format)


@pytest.mark.parametrize("cells", [[2025, 2026], ["2025", "2026"], [2025.0, 2026.0]])
def test_years_and_periods_stay_integers(cells):
    assert times(cells).equals(pl.Series([2025, 2026]), check_dtypes=True)


def test_a_narrow_integer_is_a_period():
    assert times(pl.Series([7], dtype=pl.Int8)).to_list() == [7]
