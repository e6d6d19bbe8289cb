"""Wall clocks and instants, across the changes of a zone's offset."""

import bisect
from datetime import datetime, timedelta, tzinfo

from dueline._base.durations import DAY, SECOND
from dueline._base.times import LATEST, local_instant, to_datetime, to_micros
from dueline._model.recurrence.repeat import DstFold, DstGap

_MICROSECOND = timedelta(microseconds=1)


def offset_us(zone: tzinfo, instant: int) -> int:
    # A wall clock can show the year 10000 before UTC does. No zone changes on that last day.
    moment = to_datetime(min(instant, LATEST - DAY)).astimezone(zone)
    return (moment.utcoffset() or timedelta()) // _MICROSECOND


def to_wall(wall_us: int) -> datetime:
    """A local time as a datetime. It is labelled UTC only so that it has no gaps or folds."""
    return to_datetime(wall_us)


def next_change(zone: tzinfo, after: int, until: int) -> int | None:
    """The instant at which the offset changes in that span, which holds one change at most."""
    offset = offset_us(zone, after)
    if offset_us(zone, until) == offset:
        return None
    seconds = range(after // SECOND * SECOND, until // SECOND * SECOND, SECOND)
    index = bisect.bisect_left(seconds, True, key=lambda it: offset_us(zone, it) != offset)
    return seconds.start + index * SECOND


def instants(wall: datetime, zone: tzinfo, gap: DstGap, fold: DstFold) -> list[int]:
    """The ticks for a local time: one, unless a clock change skips or repeats that time."""
    first, second = (to_micros(wall.replace(tzinfo=zone, fold=each)) for each in (0, 1))
    if first == second:
        return [first]
    if first > second:
        return [local_instant(wall, zone)] if gap == "shift" else []
    return {"first": [first], "second": [second], "both": [first, second]}[fold]
