"""A schedule as people see it: in `dueline show`, `dueline list` and the answer to `get`."""

import base64
from typing import Any

import msgspec

from dueline.durations import format_duration
from dueline.terms import Terms, decode_terms
from dueline.times import format_time

View = dict[str, Any]


class Stored(msgspec.Struct):
    """A row of either the live schedules or the history, without its terms and payload."""

    serial: int
    id: str
    state: str
    run_id: str
    activity: str | None
    queue: str | None
    tags: list[str] | None
    due_us: int
    wake_us: int | None
    created_us: int
    started_us: int | None
    ended_us: int | None
    dispatch: int
    attempts: int
    interruptions: int
    error: str | None


def summary(stored: Stored) -> View:
    return {
        "id": stored.id,
        "state": stored.state,
        "due_at": _time(stored.due_us),
        "activity": stored.activity,
        "queue": stored.queue,
        "tags": stored.tags or [],
        "attempts": stored.attempts,
        "created_at": _time(stored.created_us),
        "ended_at": _time(stored.ended_us),
    }


def detail(
    stored: Stored,
    terms_text: str,
    payload: bytes,
    failures: list[tuple[int, int | None, int, str]],
    earlier: list[Stored],
) -> View:
    """The payload stays raw, so that it is shown exactly as it was sent."""
    terms = decode_terms(terms_text)
    run = _run(stored) | {
        "failures": [
            {"attempt": number, "started_at": _time(start), "ended_at": _time(end), "error": error}
            for number, start, end, error in failures
        ]
    }
    return (
        summary(stored)
        | _terms(terms, payload)
        | {
            "in_flight": any(use.state == "dispatched" for use in [stored, *earlier]),
            "runs": [run] if stored.dispatch else [],
            "earlier_runs": [_run(use) for use in earlier if use.dispatch],
        }
    )


def body_fields(body: bytes) -> View:
    try:
        return {"body": body.decode()}
    except UnicodeDecodeError:
        return {"body_base64": base64.b64encode(body).decode()}


def _terms(terms: Terms, payload: bytes) -> View:
    message, retry = terms.message, terms.retry
    return {
        "payload": None if message else msgspec.Raw(payload),
        "message": message and msgspec.structs.asdict(message) | body_fields(payload),
        "headers": terms.headers,
        "retry": retry
        and {
            "attempts": retry.attempts,
            "backoff": _span(retry.backoff_us),
            "max_backoff": _span(retry.max_backoff_us),
        },
        "timeout": _span(terms.timeout_us),
        "expires": _span(terms.expires_us),
    }


def _run(stored: Stored) -> View:
    return {
        "id": stored.run_id,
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
