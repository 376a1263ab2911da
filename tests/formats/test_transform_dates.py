"""SimpleDateFormat's patterns."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from tailrace.core.errors import Rejected
from tailrace.formats.transforms.date_parsing import parse_dates
from tailrace.formats.transforms.date_printing import print_dates

EPOCH, MS = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)


def millis(iso):
    return (datetime.fromisoformat(iso).replace(tzinfo=UTC) - EPOCH) // MS


@pytest.mark.parametrize(
    ("pattern", "moment", "text"),
    [
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "2024-02-29T01:02:03.004", "2024-02-29T01:02:03.004Z"),
        ("EEE, d MMM yy h a z Z", "2001-09-09T00:30", "Sun, 9 Sep 01 12 AM UTC +0000"),
        ("EEEE LLLL k K u D F W G", "2024-12-30", "Monday December 24 0 1 365 5 5 AD"),
        ("YYYY-ww yyyy", "2024-12-30", "2025-01 2024"),
        ("H 'o''clock' '' é", "2024-01-01T05:00", "5 o'clock ' é"),
        ("s.S s.SSSSSS", "2024-01-01T00:00:01.020", "1.20 1.000020"),
        ("yyyy-MM-dd", "1582-10-14", "1582-10-04"),
    ],
)
def test_printing(pattern, moment, text):
    assert print_dates(np.array([millis(moment)]), pattern).to_pylist() == [text]


@pytest.mark.parametrize(
    ("pattern", "text", "moment"),
    [
        ("yyyy-MM-dd", "2024-2-3 and more", "2024-02-03"),
        ("yyyy-MM-dd", "2023-14- 32", "2024-03-03"),
        ("yyyyMMddHH", "2024020325", "2024-02-04T01:00"),
        ("d MMM yyyy h:mm a", "3 FEBRUARY 2024 12:05 am", "2024-02-03T00:05"),
        ("ss.SSS", "01.5", "1970-01-01T00:00:01.005"),
        ("HH:mmXXX", "05:30+05:30", "1970-01-01"),
        ("HHX", "01-02", "1970-01-01T03:00"),
        ("HH Z", "00 GMT-1:30", "1970-01-01T01:30"),
        ("HH z", "00 PDT", "1970-01-01T07:00"),
        ("YYYY-MM-dd", "2025-06-15", "2024-12-29"),
        ("YYYY-'W'ww-u", "2025-W02-3", "2025-01-08"),
        ("yyyy D", "2024 366", "2024-12-31"),
        ("yy", "1999", "1999-01-01"),
    ],
)
def test_parsing(pattern, text, moment):
    assert parse_dates(pa.array([text]), pattern).tolist() == [millis(moment)]


def test_a_year_of_two_digits_is_at_most_80_years_ago():
    years = [datetime.now(UTC).year + shift for shift in (-79, 0, 19)]
    found = parse_dates(pa.array([f"{year % 100:02}" for year in years]), "yy")
    assert found.tolist() == [millis(f"{year}-01-01") for year in years]


def test_all_text_that_does_not_match_is_rejected():
    texts = ["2024-01Z", "", None, "2024/01Z", "2024-", "2024-01+2400", "9" * 30 + "-01Z"]
    with pytest.raises(Rejected) as rejected:
        parse_dates(pa.array(texts), "yyyy-MMXX")
    assert rejected.value.rows == [1, 3, 4, 5, 6]
    with pytest.raises(Rejected, match="out of range"):
        parse_dates(pa.array(["2000000000"]), "yyyy")


def test_dates_agree_with_pythons_and_read_back():
    rng = random.Random(1)
    moments = [rng.randrange(millis("1583-01-01"), millis("9999-01-01")) for _ in range(2000)]
    expected = [(EPOCH + each * MS).strftime("%Y-%m-%d %j %a %b %I%p %M:%S") for each in moments]
    printed = print_dates(np.array(moments), "yyyy-MM-dd DDD E MMM hha mm:ss")
    assert printed.to_pylist() == expected

    anywhen = np.array([rng.randrange(-(2**bits), 2**bits) for bits in (46, 62) * 1000])
    pattern = "G yyyy MMMM d HHmmss.S"
    assert (parse_dates(print_dates(anywhen, pattern), pattern) == anywhen).all()
