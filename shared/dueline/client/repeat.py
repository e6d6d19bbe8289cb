"""The keywords that make a schedule repeat."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypedDict

from dueline._base.durations import Duration
from dueline._base.text import suggestion
from dueline._base.times import Time
from dueline._commands import wire
from dueline._model.recurrence.repeat import DstFold, DstGap, Misfire, Overlap
from dueline.errors import Rejected


class RepeatOptions(TypedDict, total=False):
    every: Duration | None
    factor: float | None
    max_every: Duration | None
    cron: str | None
    times: int | None
    until: Time | None
    jitter: Duration | None
    misfire: Misfire | None
    grace: Duration | None
    max_catch_up: int | None
    overlap: Overlap | None
    dst_gap: DstGap | None
    dst_fold: DstFold | None


def repeat_field(options: Mapping[str, object]) -> dict[str, Any] | None:
    """Any mistyped keyword of the call ends up here too."""
    for name in options.keys() - RepeatOptions.__annotations__.keys():
        known = {
            *RepeatOptions.__annotations__,
            *wire.Schedule.__struct_fields__,
            "wait",
            "session",
        }
        advice = suggestion(name, known - {"op", "v", "repeat", "message", name})
        raise Rejected("unknown_field", f"`{name}` is not a keyword of this call. {advice}")
    fields = {name: value for name, value in options.items() if value is not None}
    if isinstance(every := fields.get("every"), timedelta):  # as "P1D" it would be a calendar step
        fields["every"] = every.total_seconds()
    return fields or None
