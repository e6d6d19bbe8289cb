"""Turns a button's form into commands, and their answers into a notice. No I/O."""

from collections.abc import Mapping, Sequence
from datetime import UTC
from typing import Any, Literal

import msgspec

from dueline import Receipt
from dueline._base.times import parse_time
from dueline.errors import WrongCall
from dueline_services.console.notices import Notice

ScheduleOp = Literal["cancel", "retry", "pause", "resume", "trigger", "reschedule"]
Op = ScheduleOp | Literal["signal", "pause_queue", "resume_queue", "limit_queue"]

ONE_TIME = "Give either a time from now, such as `10m`, or a date and time."
OUT_OF_DATE = (
    "Nothing was done: the page was out of date, because `{}` had changed since it was shown. "
    "Look at it again."
)
_WORDS = {
    "stopping": "Too late to stop `{}`: its run is out. It will not be tried again.",
    "cancelled_later": "Cancelled: `{}`. It had already been tried, and will not be tried again.",
    "already_out": "Nothing was done to `{}`: its run is already out.",
    "begun": "Nothing was done to `{}`: its run has already begun.",
    "no_task": "The signal was not taken: `{}` is not a task.",
    "task_ended": "The signal was not taken: `{}` has ended.",
    "stage_passed": "The signal was not taken: `{}` has passed, or is leaving, every stage that "
    "takes it.",
    "too_late": "Nothing was done to `{}`: it has ended, or no longer waits for a time.",
    "not_found": "Nothing was done to `{}`: there is nothing of that id that this applies to.",
}


def from_form(op: str, form: Mapping[str, str], now_us: int) -> dict[str, Any]:
    """The command without its id. The client's checks of the values come later."""
    match op:
        case "reschedule":
            when = {name: form[name].strip() for name in ("at", "delay") if name in form}
            if len(when) != 1:
                raise WrongCall(ONE_TIME)
            if "was_ahead" in form and parse_time(when.get("at"), "at", UTC) < now_us:
                raise WrongCall("Nothing was done: that time has passed since it was shown.")
            return {"op": op, **when} | ({"timezone": "UTC"} if "at" in when else {})
        case "signal":
            payload = _json(form.get("payload", "").strip())
            return {"op": op, "name": form.get("name"), "payload": payload}
    return {"op": op}


def for_queue(op: str, form: Mapping[str, str]) -> list[dict[str, Any]]:
    """A limit that was typed goes with any button, and first, so that no run slips past it."""
    rate = form.get("rate", "").strip()
    limit = {"op": "limit_queue", "rate": rate or None}
    if op == "limit_queue":
        return [limit]
    return [limit, {"op": op}] if rate != form.get("shown_rate", "") else [{"op": op}]


def result(op: str, receipt: Receipt) -> str:
    """What happened. An outcome alone can mislead: `too_late` may mean that a cancel worked."""
    match op, receipt.outcome:
        case "cancel", "too_late" if receipt.in_flight:
            return "stopping"
        case "cancel", "too_late" if receipt.state == "cancelled":
            return "cancelled_later"
        case "trigger", "triggered" if receipt.state == "dispatched":
            return "already_out"
        case "signal", "too_late":
            return "task_ended" if receipt.state in ("succeeded", "cancelled") else "stage_passed"
        case "signal", "not_found":
            return "no_task"
        case _, "too_late" if receipt.in_flight:
            return "begun"
    return receipt.outcome


def notice(op: str, receipts: Sequence[Receipt], subject: str) -> Notice:
    last = receipts[-1]
    happened = result(op, last)
    if happened in _WORDS:
        tone = "good" if happened == "cancelled_later" else "warn"
        return Notice(_WORDS[happened].format(subject), tone)
    done = " and ".join(it.outcome.replace("_", " ") for it in receipts).capitalize()
    note = " A run is still out, and will finish." if op == "cancel" and last.in_flight else ""
    return Notice(f"{done}: `{subject}`.{note}", op=op)


def _json(text: str) -> msgspec.Raw | None:
    try:
        return msgspec.json.decode(text, type=msgspec.Raw) if text else None
    except (msgspec.DecodeError, RecursionError):
        raise WrongCall('The payload is not JSON. Text needs quotes, as in `"DHL 42"`.') from None
