import decimal
from datetime import timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dueline import Rejected
from dueline._base.durations import (
    DAY,
    HOUR,
    LONGEST,
    MINUTE,
    SECOND,
    format_duration,
    parse_duration,
    parse_span,
)


@pytest.mark.parametrize(
    ("value", "micros"),
    [
        (0, 0),
        (90, 90 * SECOND),
        (0.1, 100_000),
        ("90", 90 * SECOND),
        (" 1.5 ", 1_500_000),
        ("1h30m", 90 * MINUTE),
        ("1 hour, and 30 minutes", 90 * MINUTE),
        (".5H", 30 * MINUTE),
        ("500ms", 500_000),
        ("4294967296ms", 2**32 * 1000),
        ("2 days", 2 * DAY),
        ("1w", 7 * DAY),
        ("0.1us", 1),
        ("PT90S", 90 * SECOND),
        ("PT1M", MINUTE),
        ("PT0,5S", 500_000),
        ("P2W", 14 * DAY),
        ("P0Y0M1DT2H", DAY + 2 * HOUR),
        (-5, -5 * SECOND),
        ("-5", -5 * SECOND),
        ("-1h30m", -90 * MINUTE),
        ("-PT5S", -5 * SECOND),
        (timedelta(days=1, microseconds=1), DAY + 1),
        (LONGEST // SECOND, LONGEST),
    ],
)
def test_what_is_read(value, micros):
    assert parse_duration(value, "delay") == micros


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["", "-", "soon", "5 parsecs", "1h30", "1,5h", "1e3", "--5s", "P", "P1DT"], "PT90S"),
        (["1\0s", "\ud800", "9" * 5000, True, None, [1], b"5s"], "not a duration"),
        (["1 month", "2y", "1M", "P1M", "P1Y"], "no fixed length"),
        ([1e18, 10**5000, float("nan"), float("inf"), "9999999999d"], "out of range"),
        ([LONGEST // SECOND + 1, timedelta.max], "10,000 years"),
    ],
)
def test_what_is_refused(values, cause):
    for value in values:
        with pytest.raises(Rejected, match=f"`delay`.*{cause}") as caught:
            parse_duration(value, "delay")
        assert caught.value.code == "invalid_duration"


def test_a_span_is_more_than_nothing():
    assert parse_span("1us", "timeout") == 1
    assert parse_span(0, "backoff", allow_zero=True) == 0
    with pytest.raises(Rejected, match="more than zero"):
        parse_span(0, "timeout")
    with pytest.raises(Rejected, match="zero or more"):
        parse_span("-1s", "backoff", allow_zero=True)


def test_the_callers_decimal_precision_changes_nothing():
    with decimal.localcontext(prec=2):
        assert parse_duration("1h1s", "delay") == HOUR + SECOND
        assert parse_duration("123.456", "delay") == 123_456_000


@given(st.integers(0, LONGEST))
def test_the_short_form_reads_back_exactly(micros):
    assert parse_duration(format_duration(micros), "delay") == micros


@given(st.timedeltas(timedelta(days=-3_000_000), timedelta(days=3_000_000)))
def test_a_timedelta_means_the_same_as_its_iso_form(span):
    assert parse_duration(msgspec.to_builtins(span), "delay") == parse_duration(span, "delay")


@given(st.text() | st.text("0123456789.,- PTYMWDHSmsdhu", max_size=9) | st.floats() | st.integers())
def test_anything_is_in_range_or_rejected(value):
    try:
        assert abs(parse_duration(value, "delay")) <= LONGEST
    except Rejected as error:
        assert "`delay`" in error.message
