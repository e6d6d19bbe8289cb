"""A schedule as people see it: in `dueline show`, `dueline list` and the answer to `get`."""

import base64
from itertools import islice
from typing import Any

import msgspec

from dueline._base.durations import format_duration
from dueline._base.times import LATEST, format_time
from dueline._model.options import RunOptions, decode_options
from dueline._model.recurrence import Repeat, Ticks
from dueline._model.schedule import Schedule
from dueline._model.series import decode_series

View = dict[str, Any]

_EARLIER_RUNS = 10
_ERROR_LINE = 200
_NEXT_TICKS = 5


class Stored(Schedule, gc=False):
    """A live or an ended row, with all that people are shown but its options and payload."""

    activity: str | None = None
    queue: str | None = None
    tags: list[str] | None = None
    parked: str | None = None
    ended_us: int | None = None
    place: list[str | None] | None = None  # a task's workflow and stage


def summary(stored: Stored) -> View:
    workflow, stage = stored.place or (None, None)
    return {
        "id": stored.id,
        "state": stored.state,
        "due_at": _time(stored.due_us),
        "activity": stored.activity,
        "queue": stored.queue,
        "tags": stored.tags or [],
        "workflow": workflow,
        "stage": stage,
        "key": stored.key,
        "waits_for": stored.parked,
        "attempts": stored.attempts,
        "created_at": _time(stored.created_us),
        "ended_at": _time(stored.ended_us),
        "repeat": stored.repeat and _repeat(decode_series(stored.repeat).repeat),
    }


def listed(stored: Stored) -> View:
    """A line of a search, where the runs of one schedule must be told apart."""
    run_of = {"series_run": "series", "edge": "task"}.get(stored.kind)
    return summary(stored) | {
        "run_id": stored.run_id,
        "run_of": run_of,
        "error": stored.error and stored.error.strip().rpartition("\n")[2][:_ERROR_LINE],
    }


def attempt(number: int, started_us: int | None, ended_us: int, error: str) -> View:
    times = {"started_at": _time(started_us), "ended_at": _time(ended_us)}
    return {"attempt": number, **times, "error": error}


def detail(
    stored: Stored,
    options_text: str,
    payload: bytes,
    failures: list[tuple[int, int | None, int, str]],
    skips: list[tuple[int, int, int | None, str]],
    others: list[Stored],
) -> View:
    """`others` are the id's other rows, newest first. The payload stays exactly as it was sent."""
    runs = [_run(row) for row in reversed(others) if row.parent == stored.serial]
    if stored.dispatch:
        runs = [_run(stored) | {"failures": [attempt(*failure) for failure in failures]}]
    earlier = [row for row in others if row.dispatch and row.parent != stored.serial]
    return (
        summary(stored)
        | _options(decode_options(options_text), payload)
        | {
            "in_flight": any(row.in_flight for row in [stored, *others]),
            "runs": runs,
            "earlier_runs": [_run(row) for row in earlier[:_EARLIER_RUNS]],
            "next_ticks": _next_ticks(stored),
            "skipped": [
                {"reason": reason, "first_at": _time(first), "last_at": _time(last), "ticks": ticks}
                for first, last, ticks, reason in skips
            ],
        }
    )


def _repeat(repeat: Repeat) -> View:
    """In the words of the command."""
    steps = [
        f"{n} {unit}{'s' * (n > 1)}"
        for n, unit in ((repeat.months, "month"), (repeat.days, "day"))
        if n
    ]
    rhythm = {
        "cron": repeat.cron,
        "every": " ".join(steps) or _span(repeat.every_us or None),
        "factor": repeat.factor if repeat.factor != 1 else None,
        "max_every": _span(repeat.max_every_us),
        "times": repeat.times,
        "until": _time(repeat.until_us),
        "jitter": _span(repeat.jitter_us or None),
    }
    return {name: value for name, value in rhythm.items() if value is not None} | {
        "timezone": repeat.timezone,
        "misfire": repeat.misfire,
        "grace": _span(repeat.grace_us),
        "max_catch_up": repeat.max_catch_up,
        "overlap": repeat.overlap,
        "dst_gap": repeat.dst_gap,
        "dst_fold": repeat.dst_fold,
    }


def _next_ticks(stored: Stored) -> list[str]:
    series = decode_series(stored.repeat) if stored.repeat else None
    if series is None or series.upcoming_us is None or stored.state != "scheduled":
        return []
    times = series.repeat.times
    count = min(times - series.ran, _NEXT_TICKS) if times else _NEXT_TICKS
    ticks = Ticks(series.repeat).between(series.upcoming_us, LATEST)
    return [format_time(tick) for tick in islice(ticks, count)]


def body_fields(body: bytes) -> View:
    try:
        return {"body": body.decode()}
    except UnicodeDecodeError:
        return {"body_base64": base64.b64encode(body).decode()}


def _options(options: RunOptions, payload: bytes) -> View:
    message, retry = options.message, options.retry
    return {
        "payload": None if message else msgspec.Raw(payload),
        "message": message and msgspec.structs.asdict(message) | body_fields(payload),
        "headers": options.headers,
        "retry": retry
        and {
            "attempts": retry.attempts,
            "backoff": _span(retry.backoff_us),
            "max_backoff": _span(retry.max_backoff_us),
        },
        "timeout": _span(options.timeout_us),
        "expires": _span(options.expires_us),
    }


def _run(stored: Stored) -> View:
    return {
        "id": stored.run_id,
        "activity": stored.activity,
        "due_at": _time(stored.due_us),
        "state": stored.state,
        "attempts": stored.attempts,
        "interruptions": stored.interruptions,
        "error": stored.error,
        "started_at": _time(stored.started_us),
        "ended_at": _time(stored.ended_us),
        "next_attempt_at": _time(stored.wake_us) if stored.state == "scheduled" else None,
    }


def _time(micros: int | None) -> str | None:
    return None if micros is None else format_time(micros)


def _span(micros: int | None) -> str | None:
    return None if micros is None else format_duration(micros)
