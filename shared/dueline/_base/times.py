"""Instants, as people write them and as whole microseconds since 1970 in UTC."""

import bisect
import contextlib
import functools
import re
import zoneinfo
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo

from dueline._base.durations import SECOND
from dueline._base.text import quoted
from dueline._base.zone_advice import zone_advice
from dueline.errors import Rejected

Time = datetime | float | str

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_END_S = (LATEST + 1) // SECOND

_UNIX_SECONDS = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
# The years 1973 to 5138. These numbers have 9 to 11 digits, so they spell no date.
_FIRST_PLAIN_S, _END_PLAIN_S = 1e8, 1e11
_YEAR, _CLOCK = r"(?:19|20|21)\d\d", r"(?:[01]\d|2[0-3])[0-5]\d(?:[0-5]\d)?"
_DATES = [
    re.compile(
        rf"{order}(?:{_CLOCK})?".format(y=f"(?P<y>{_YEAR})", m=r"(?P<m>\d\d)", d=r"(?P<d>\d\d)")
    )
    for order in ("{y}{m}{d}", "{d}{m}{y}", "{m}{d}{y}")
]
_YEAR_OR_CLOCK = re.compile(rf"{_YEAR}|{_CLOCK}|\d[0-5]\d|(?:[01]?\d|2[0-3])\.[0-5]\d")
_FAR_YEAR = re.compile(r"\+?[0-9]{5,}-[0-9]{2}-")
_RFC_3339 = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)[T ](\d\d):(\d\d)(?::(\d\d)(?:\.(\d{1,30}))?)?"
    r" ?(?:(Z)|([+-])(\d\d)(?::?([0-5]\d))?)?",
    re.IGNORECASE | re.ASCII,
)


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def format_time(micros: int) -> str:
    """RFC 3339, in UTC."""
    return to_datetime(micros).isoformat()[:-6] + "Z"


def to_wire(micros: int) -> float | str:
    """Unix seconds, which are the quickest to write and read, unless they could be refused."""
    seconds = micros / SECOND
    return seconds if _FIRST_PLAIN_S <= seconds < _END_PLAIN_S else format_time(micros)


def parse_zone(name: str, field: str = "timezone") -> zoneinfo.ZoneInfo:
    # Only listed names reach ZoneInfo, which would treat any other name as a file's path.
    if listed := _zones().get(name.lower()):
        return zoneinfo.ZoneInfo(listed)
    advice = zone_advice(name, _zones().values())
    raise Rejected("unknown_timezone", f"`{field}` is {quoted(name)}, an unknown zone. {advice}")


@functools.cache
def _zones() -> dict[str, str]:
    # "localtime" would mean something else on each machine.
    return {it.lower(): it for it in zoneinfo.available_timezones() if "localtime" not in it}


def parse_time(value: object, field: str, zone: tzinfo | None = None) -> int:
    """The instant named by RFC 3339 text or Unix seconds. `zone` stands in for a missing offset."""
    if type(value) is float and _FIRST_PLAIN_S <= value < _END_PLAIN_S:  # usual, from a client
        return round(value * SECOND)
    if isinstance(value, str):
        text = value.strip()
        if match := _RFC_3339.fullmatch(text):
            return check_range(_from_match(match, field, zone), field, value)
        if _UNIX_SECONDS.fullmatch(text):
            return _from_number(text, field)
        if _FAR_YEAR.match(text):
            raise _out_of_range(field, value)
    elif isinstance(value, (int, float)) and not isinstance(value, bool):
        return _from_number(value, field)
    raise Rejected(
        "invalid_time",
        f"`{field}` is {quoted(value)}, which is not a time. "
        'Write RFC 3339 ("2027-01-05T09:00:00+01:00") or Unix seconds.',
    )


def check_range(micros: int, field: str, value: object) -> int:
    if not 0 <= micros <= LATEST:
        raise _out_of_range(field, value)
    return micros


def local_instant(wall: datetime, zone: tzinfo) -> int:
    """When the clocks of `zone` first show `wall`, or the end of the gap that skips it."""
    first = to_micros(wall.replace(tzinfo=zone, fold=0))
    second = to_micros(wall.replace(tzinfo=zone, fold=1))
    if first <= second:
        return first
    # In a gap the two readings lie on either side of the change, which is on a whole second.
    before, after = second // SECOND, -(-first // SECOND)
    old_offset = datetime.fromtimestamp(before, zone).utcoffset()
    index = bisect.bisect_left(
        range(before, after),
        True,
        key=lambda seconds: datetime.fromtimestamp(seconds, zone).utcoffset() != old_offset,
    )
    return (before + index) * SECOND


def _from_number(value: float | str, field: str) -> int:
    seconds = float(value) if isinstance(value, str) else value
    if _means_something_else(value):
        raise Rejected(
            "invalid_time",
            f"`{field}` is {quoted(value)}, which does not look like Unix seconds. "
            'Write a date and time as RFC 3339 ("2027-01-05T09:00:00+01:00"), '
            "or as Unix seconds (1800000000). For a time from now, use `delay`.",
        )
    return from_seconds(seconds, field)


def from_seconds(seconds: float, field: str) -> int:
    if 0 <= seconds < _END_S:
        return min(round(seconds * SECOND), LATEST)
    if 0 <= seconds <= LATEST // SECOND * 1000:
        raise Rejected(
            "invalid_time",
            f"`{field}` is {quoted(seconds)}, which looks like milliseconds. "
            "Unix time counts seconds: divide it by 1000.",
        )
    raise _out_of_range(field, seconds)


def _means_something_else(value: float | str) -> bool:
    # Text was typed. A program may send any small number to mean "long ago".
    if isinstance(value, str):
        return bool(_YEAR_OR_CLOCK.fullmatch(value)) or _spells_date(value.removesuffix(".0"))
    return 0 < value < LATEST and value % 1 == 0 and _spells_date(str(int(value)))


def _spells_date(digits: str) -> bool:
    for pattern in _DATES:
        if match := pattern.fullmatch(digits):
            with contextlib.suppress(ValueError):
                date(int(match["y"]), int(match["m"]), int(match["d"]))
                return True
    return False


def _from_match(match: re.Match[str], field: str, zone: tzinfo | None) -> int:
    year, month, day, hour, minute, second, fraction, utc, sign, hours, minutes = match.groups()
    # Rounded up, so that nothing runs before the time that was written.
    micros = -(-int(fraction) * SECOND // int(10 ** len(fraction))) if fraction else 0
    if second == "60":  # a leap second
        second, micros = "59", micros + SECOND
    try:
        wall = datetime(
            int(year), int(month), int(day), int(hour), int(minute), int(second or 0), tzinfo=UTC
        )
        if utc:
            return to_micros(wall) + micros
        if sign:
            offset = timedelta(hours=int(hours), minutes=int(minutes or 0))
            fixed = timezone(offset if sign == "+" else -offset)
            return to_micros(wall.replace(tzinfo=fixed)) + micros
        if zone:
            return local_instant(wall, zone) + micros
    except (ValueError, OverflowError) as error:
        raise Rejected(
            "invalid_time", f"`{field}` is {quoted(match[0])}, which is not a time: {error}."
        ) from None
    raise Rejected(
        "invalid_time",
        f"`{field}` is {quoted(match[0])}, which has no offset. "
        'End it with "Z" or one such as "+01:00", or give a `timezone`.',
    )


def _out_of_range(field: str, value: object) -> Rejected:
    return Rejected(
        "invalid_time",
        f"`{field}` is {quoted(value)}, which is out of range. "
        "A due time lies in the years 1970 to 9999.",
    )
