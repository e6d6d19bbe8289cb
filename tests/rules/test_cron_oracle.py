"""Cron against a slow, obvious oracle that looks at every minute, around real changes of offset."""

import functools
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from hypothesis import example, given
from hypothesis import strategies as st

from dueline._base.times import to_micros
from dueline._model.recurrence import Repeat, Ticks

MINUTE = timedelta(minutes=1)
ODD_ZONES = [
    *("America/New_York", "Europe/Berlin", "Europe/Dublin", "America/St_Johns", "America/Nuuk"),
    *("America/Havana", "America/Santiago", "Asia/Beirut", "Africa/Cairo", "Africa/Casablanca"),
    *("Australia/Lord_Howe", "Antarctica/Troll", "Pacific/Chatham", "Pacific/Apia"),
]


@functools.cache
def days_of_change(zone, year):
    days = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(n) for n in range(366)]
    offsets = [day.astimezone(ZoneInfo(zone)).utcoffset() for day in days]
    return [day for day, a, b in zip(days, offsets, offsets[1:], strict=False) if a != b] or days[
        :1
    ]


def oracle(minutes, hours, weekdays, fixed, zone, gap, fold, start, end):
    def wall(moment):
        return moment.astimezone(zone).replace(tzinfo=None, fold=0)

    def matches(shown):
        return (
            shown.minute in minutes and shown.hour in hours and shown.isoweekday() % 7 in weekdays
        )

    margin = timedelta(hours=3)
    moments = [start - margin + n * MINUTE for n in range((end - start + 2 * margin) // MINUTE)]
    passes = {}
    for moment in moments:
        passes.setdefault(wall(moment), []).append(moment)
    ticks = set()
    for shown, when in passes.items():
        if matches(shown):
            ticks.update(
                {"first": when[:1], "second": when[-1:], "both": when}[fold] if fixed else when
            )
    for moment in moments if fixed and gap == "shift" else ():
        before = wall(moment - MINUTE)
        if any(matches(before + n * MINUTE) for n in range(1, (wall(moment) - before) // MINUTE)):
            ticks.add(moment)
    return sorted(to_micros(tick) for tick in ticks if start <= tick <= end)


def field(values, whole):
    """Its text, and the values that it stands for."""
    listed = st.sets(st.sampled_from(values), min_size=1, max_size=3)
    return st.one_of(
        listed.map(lambda chosen: (",".join(map(str, sorted(chosen))), chosen)),
        st.sampled_from([1, 2, 5]).map(lambda n: (f"*/{n}", set(range(0, whole, n)))),
    )


@given(
    zone=st.sampled_from(ODD_ZONES)
    | st.sampled_from(sorted(available_timezones() - {"localtime"})),
    year=st.integers(2005, 2040),
    which=st.integers(0, 3),
    minutes=field([0, 1, 15, 30, 45, 59], 60),
    hours=field([0, 1, 2, 3, 4, 12, 22, 23], 24),
    weekdays=st.just(("*", set(range(7)))) | field(range(7), 7),
    seconds=st.sampled_from(["", "0 "]),
    gap=st.sampled_from(["shift", "skip"]),
    fold=st.sampled_from(["first", "second", "both"]),
    probe=st.floats(0, 1),
)
@example(  # this zone left out 30 December 2011 altogether
    "Pacific/Apia",
    2011,
    2,
    ("0", {0}),
    ("12", {12}),
    ("*", set(range(7))),
    "",
    "shift",
    "first",
    0.5,
)
def test_cron_agrees_with_the_oracle(
    zone, year, which, minutes, hours, weekdays, seconds, gap, fold, probe
):
    days = days_of_change(zone, year)
    start = days[which % len(days)] - timedelta(hours=6)
    end, fixed = start + timedelta(hours=40), not hours[0].startswith("*")
    expected = oracle(
        minutes[1], hours[1], weekdays[1], fixed, ZoneInfo(zone), gap, fold, start, end
    )

    expression = f"{seconds}{minutes[0]} {hours[0]} * * {weekdays[0]}"
    ticks = Ticks(Repeat(cron=expression, timezone=zone, dst_gap=gap, dst_fold=fold))
    low, high = to_micros(start), to_micros(end)

    assert list(ticks.between(low, high)) == expected
    # A search may begin anywhere, the second pass of a repeated hour included.
    middle = low + int((high - low) * probe)
    assert list(ticks.between(middle, high)) == [tick for tick in expected if tick >= middle]
    assert ticks.last(3, low, middle) == [tick for tick in expected if tick <= middle][-3:]
    assert all(ticks.after(tick - 1) == tick for tick in expected[:50])
