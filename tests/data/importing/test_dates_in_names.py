from datetime import datetime

import pytest

from dclust import InputError
from dclust.data.importing.arrays.dates_in_names import dates_in

DAYS = [datetime(2013, 9, 14), datetime(2014, 1, 2)]


@pytest.mark.parametrize(
    "spelling",
    [
        "TERRA_h12v10_%Y-%m-%d",
        "%Y_%m_%d_B04",
        "chirps-v2.0.%Y.%m.%d",
        "%Y/%m/%d/B04",
        "x%Y%m%d",
        "LC08_L2SP_042034_%Y%m%d_2020%m%d_02_T1_SR_B4",
        "MOD13Q1.A%Y%j.h12v10.061.2021234123456",
        "ndvi_doy%Y%j_aid0001",
        "%d-%m-%Y",
        "%m.%d.%Y",
        "%d%m%Y",
        "scene %d %B %Y",
        "%d%b%Y",
    ],
)
def test_spellings_of_days(spelling):
    assert dates_in([day.strftime(spelling) for day in DAYS], None).dates == DAYS


@pytest.mark.parametrize(
    ("names", "second"),
    [
        (["T33_20200101T101031_B04", "T33_20200101T111032_B04"], datetime(2020, 1, 1, 11, 10, 32)),
        (["a_2020-01-01_0600", "a_2020-01-01_1230"], datetime(2020, 1, 1, 12, 30)),
        (["a_2020-01", "a_2020-02"], datetime(2020, 2, 1)),
        (["a_199901", "a_199902"], datetime(1999, 2, 1)),
        (["Jan_2020", "March_2020"], datetime(2020, 3, 1)),
        (["v20240101_cover_2001", "v20240101_cover_2002"], datetime(2002, 1, 1)),
    ],
)
def test_times_months_and_years(names, second):
    assert dates_in(names, None).dates[1] == second


@pytest.mark.parametrize(
    "names", [["B1", "B2"], ["20200101_B4", "20200101_B5"], ["nm_450", "nm_2010", "nm_2020"]]
)
def test_names_of_bands_have_no_dates(names):
    assert dates_in(names, None) is None


@pytest.mark.parametrize(
    ("names", "message", "spelling", "second"),
    [
        (["01-02-2020", "01-03-2020"], "--date '%d-%m-%Y' or --date '%m-%d-%Y'", "%d-%m-%Y", (2020, 3, 1)),
        (["a200101", "a200201"], "more than one way", "%y%m%d", (2020, 2, 1)),
        (["20240101_of_20200101", "20240102_of_20200105"], "two dates", "of_%Y%m%d", (2020, 1, 5)),
    ],
)
def test_what_is_ambiguous_needs_its_spelling(names, message, spelling, second):
    with pytest.raises(InputError, match=message):
        dates_in(names, None)
    assert dates_in(names, spelling).dates[1] == datetime(*second)


def test_a_name_without_a_valid_date_is_refused():
    with pytest.raises(InputError, match="2020-02-30 has no valid date"):
        dates_in(["2020-01-30", "2020-02-30", "2020-03-30"], None)
