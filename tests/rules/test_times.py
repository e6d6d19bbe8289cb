import re
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dueline import App, Rejected
from dueline._base.times import (
    LATEST,
    format_time,
    parse_time,
    parse_zone,
    to_datetime,
    to_micros,
    to_wire,
)
from dueline.testing import Sandbox

ZONES = ["Europe/Berlin", "Europe/Dublin", "America/St_Johns", "Australia/Lord_Howe", "UTC"]
NOT_SECONDS = "not look like Unix seconds.*RFC 3339.*`delay`"


@pytest.mark.parametrize(
    ("value", "zone", "utc"),
    [
        ("2027-01-05T09:00:00+01:00", None, "2027-01-05T08:00:00Z"),
        ("2027-01-05 09:00:00-0330", None, "2027-01-05T12:30:00Z"),
        ("2027-01-05 09:00:00+01", None, "2027-01-05T08:00:00Z"),
        ("2027-01-05t09:00z", None, "2027-01-05T09:00:00Z"),
        ("2027-01-05T09:00:00.000000001Z", None, "2027-01-05T09:00:00.000001Z"),
        ("2016-12-31T23:59:60Z", None, "2017-01-01T00:00:00Z"),
        ("9999-12-31T23:59:59.999999Z", None, "9999-12-31T23:59:59.999999Z"),
        (0, None, "1970-01-01T00:00:00Z"),
        (1_800_000_000.25, None, "2027-01-15T08:00:00.250000Z"),
        ("0", None, "1970-01-01T00:00:00Z"),
        (1, None, "1970-01-01T00:00:01Z"),
        ("946684800", None, "2000-01-01T00:00:00Z"),
        (2_040_030_109, None, "2034-08-24T11:01:49Z"),
        ("9999999999", None, "2286-11-20T17:46:39Z"),
        (221_845_392_000, None, "9000-01-01T00:00:00Z"),
        ("253402214400", None, "9999-12-31T00:00:00Z"),
        ("1800000000", None, "2027-01-15T08:00:00Z"),
        (253_402_300_799, None, "9999-12-31T23:59:59Z"),
        (253_402_300_799.5, None, "9999-12-31T23:59:59.500000Z"),
        ("2027-07-05 09:00", "europe/berlin", "2027-07-05T07:00:00Z"),
        ("2027-07-05T09:00:00Z", "Europe/Berlin", "2027-07-05T09:00:00Z"),
        # A time that is skipped means the end of the gap; one that comes twice, the first.
        ("2027-03-28 02:30", "Europe/Berlin", "2027-03-28T01:00:00Z"),
        ("2011-12-30 12:00", "Pacific/Apia", "2011-12-30T10:00:00Z"),
        ("2027-10-31 02:30", "Europe/Berlin", "2027-10-31T00:30:00Z"),
    ],
)
def test_what_is_read(value, zone, utc):
    assert format_time(parse_time(value, "at", zone and parse_zone(zone))) == utc


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["2027-01-05T09:00:00"], "no offset.*`timezone`"),
        ([1_800_000_000_000, "1800000000000", 253_402_300_800], "milliseconds.*divide"),
        (["20400301", "0900", "2040", "930", "0000", "9.30", "090000", "204003"], NOT_SECONDS),
        (["203003011200", "20400301090000", "010320400900", "01032040"], NOT_SECONDS),
        ([20400301, 203003011200, 20400301090000], NOT_SECONDS),
        ([20400301.0, 203003011200.0, 20400301090000.0], NOT_SECONDS),
        ([1e18, -1, 10**5000, float("nan"), float("inf")], "out of range"),
        (["0300-01-01T00:00:00Z", "9999-12-31T23:59:59-00:01"], "1970 to 9999"),
        (["9999-12-31T23:59:60Z", "10000-01-01T00:00:00Z"], "1970 to 9999"),
        (["2027-02-30T09:00:00Z", "2027-01-05T24:00:00Z", "0000-01-01T00:00:00Z"], "not a time"),
        (["2027-01-05T09:00:00+24:00", "2027-01-05T09:00:61Z"], "not a time"),
        (["", "tomorrow", "2027-01-05", "\0", "\ud800", True, None, {}], "Write RFC 3339"),
    ],
)
def test_what_is_refused(values, cause):
    for value in values:
        with pytest.raises(Rejected, match=f"`at`.*{cause}") as caught:
            parse_time(value, "at")
        assert caught.value.code == "invalid_time"


@pytest.mark.parametrize(
    ("name", "advice"),
    [("Europe/Berln", "`Europe/Berlin`"), ("localtime", "IANA"), ("", "IANA"), ("./UTC", "`UTC`")],
)
def test_an_unknown_zone_is_refused_with_advice(name, advice):
    with pytest.raises(Rejected, match=f"`timezone`.*{advice}"):
        parse_zone(name)


@pytest.mark.parametrize(
    ("names", "suggested"),
    [
        (
            ["Pacific Standard Time", "pacific daylight time", "Pacific Time"],
            ["America/Los_Angeles"],
        ),
        (
            ["W. Europe Standard Time", "Berlin", "Eurpoe/Berlin", "Europe-Berlin"],
            ["Europe/Berlin"],
        ),
        (["Eastern Standard Time", "New York", "America/New_Yrok"], ["America/New_York"]),
        (["AUS Eastern Standard Time"], ["Australia/Sydney"]),
        (["Russia Time Zone 3"], ["Europe/Samara"]),
        (["GMT Standard Time"], ["Europe/London"]),
        (["UTC+2", "GMT+2", "+02:00", "+0200", "utc +2"], ["Etc/GMT-2"]),
        (["UTC-08", "-8"], ["Etc/GMT+8"]),
        (["+05:30", "UTC+5:30", "GMT+15", "Etc/GMT+13", "Etc/UTC+2", "UTC08"], []),
        (["PST", "PDT", "CST", "IST", "BST", "JST", "AEST", "CEST", "EDT", "pt"], []),
        (["Asia/Mumbai", "Asia/Beijing", "America/San_Francisco", "America/Salvador"], []),
        (["America/London", "Spain/Cordoba", "Austria/Vienna", "Pacific/Seattle", "/", "Time"], []),
    ],
)
def test_a_suggested_zone_is_the_one_that_was_meant(names, suggested):
    for name in names:
        with pytest.raises(Rejected) as caught:
            parse_zone(name)
        advice = caught.value.message.partition("unknown zone.")[2]
        assert re.findall("`(.+?)`", advice) == suggested, name


@given(st.integers(0, LATEST))
def test_a_formatted_time_reads_back_exactly(micros):
    assert parse_time(format_time(micros), "at") == micros


@given(st.integers(0, 4 * 10**15))
def test_unix_seconds_keep_their_microseconds(micros):
    assert parse_time(micros / 10**6, "at") == micros


@pytest.mark.parametrize("value", [100, 1000.0, 2040, 86400, 20400231, 20400301.5, "1", "86400"])
def test_a_small_number_that_spells_no_date_is_long_ago(value):
    assert parse_time(value, "at") == float(value) * 10**6


def test_a_sandbox_may_start_in_1970_but_its_client_refuses_what_any_client_does():
    with Sandbox(App(), now=1000) as sandbox:
        sandbox.client.schedule("a", id="a", delay=1040)
        assert sandbox.client.get("a").schedule["due_at"] == "1970-01-01T00:34:00Z"
        for fields in ({"at": 20400301}, {"every": "1h", "until": 20400301}):
            with pytest.raises(Rejected, match=NOT_SECONDS):
                sandbox.client.schedule("a", **fields)


@given(st.integers(0, 4 * 10**15) | st.integers(10**17, LATEST))
@example(900 * 10**6)
@example(203003011200 * 10**6)
def test_a_time_that_a_client_computes_is_never_refused(micros):
    assert parse_time(to_wire(micros), "at") == micros


@given(st.integers(0, LATEST - 10**11), st.integers(-1439, 1439), st.sampled_from("T "))
def test_the_offset_does_not_change_the_instant(micros, minutes, separator):
    moment = to_datetime(micros).astimezone(timezone(timedelta(minutes=minutes)))
    assert parse_time(moment.isoformat(separator), "at") == micros


@given(st.integers(10**12, 4 * 10**15), st.sampled_from(ZONES))
def test_a_local_time_is_when_the_clocks_first_show_it(micros, name):
    zone = parse_zone(name)
    local = to_datetime(micros).astimezone(zone)
    parsed = parse_time(local.replace(tzinfo=None).isoformat(), "at", zone)
    assert parsed == to_micros(local.replace(fold=0).astimezone(UTC))


@given(
    st.text()
    | st.floats()
    | st.integers()
    | st.datetimes().map(datetime.isoformat)
    | st.from_regex(r"\A[0-9]{4}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:[0-6]0(Z|[+-][0-9]{2})?\Z"),
    st.sampled_from(ZONES),
)
def test_anything_is_in_range_or_rejected(value, zone):
    try:
        assert 0 <= parse_time(value, "at", parse_zone(zone)) <= LATEST
    except Rejected as error:
        assert "`at`" in error.message
