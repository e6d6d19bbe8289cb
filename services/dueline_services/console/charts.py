"""Bar charts, measured in percent so that they fit any width. No I/O."""

import math
from collections.abc import Callable, Sequence
from datetime import tzinfo
from typing import NamedTuple

from dueline._views.cluster import Bucket, Figures, Minute
from dueline_services.console import formatting


class Column(NamedTuple):
    label: str
    hint: str
    bars: Sequence[tuple[str, float]]  # a style and a height, drawn from the axis in this order


class Chart(NamedTuple):
    columns: Sequence[Column]
    top: float
    marks: list[tuple[int, str]]  # a distance from the top, and the value there

    @property
    def is_empty(self) -> bool:
        return not any(height for column in self.columns for _, height in column.bars)

    def uses(self, style: str) -> bool:
        return any(style == it for column in self.columns for it, _ in column.bars)


def of_overview(view: Figures, zone: tzinfo) -> dict[str, Chart]:
    return {
        "throughput": chart([_ended(it, zone) for it in view["minutes"]]),
        "lateness": chart([_late(it, zone) for it in view["minutes"]], _milliseconds),
        "next_hour": chart([_due(it, zone) for it in view["next_hour"]]),
        "next_day": chart([_due(it, zone) for it in view["next_day"]]),
    }


def _ended(minute: Minute, zone: tzinfo) -> Column:
    good, failed, missed = minute.succeeded, minute.failed, minute.missed
    return Column(
        _hour(minute.at, zone),
        f"{good:,} succeeded, {failed:,} failed, {missed:,} missed",
        [("good", good + missed + failed), ("warn", missed and missed + failed), ("bad", failed)],
    )


def _late(minute: Minute, zone: tzinfo) -> Column:
    p50, p99 = minute.late_p50_ms or 0, minute.late_p99_ms or 0
    hint = f"half within {_milliseconds(p50)}, 99% within {_milliseconds(p99)}"
    bars = [("dispatched faint", p99), ("dispatched", p50)]
    return Column(_hour(minute.at, zone), hint if p99 else "no runs", bars)


def _due(bucket: Bucket, zone: tzinfo) -> Column:
    hint = f"{formatting.count(bucket)} due by {_hour(bucket['until'], zone)}"
    style = "info faint" if bucket["more"] else "info"
    return Column(_hour(bucket["from"], zone), hint, [(style, bucket["count"])])


def _hour(time: str, zone: tzinfo) -> str:
    return formatting.clock(time, zone, "%H:%M")


def _milliseconds(value: float) -> str:
    """Seconds for longer than elsewhere, so that an axis of round values reads as round."""
    return f"{value / 1000:g} s" if 1000 <= value <= 1_000_000 else formatting.span(value / 1000)


def chart(columns: Sequence[Column], write: Callable[[float], str] = "{:,.0f}".format) -> Chart:
    highest = max((height for column in columns for _, height in column.bars), default=0)
    top = _round_above(max(highest, 2))
    return Chart(columns, top, [(0, write(top)), (50, write(top / 2)), (100, "0")])


def _round_above(value: float) -> float:
    """A round number, whose half is whole."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= value)
