"""Turns a button's form into a command, and the command's answer into a notice. No I/O."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from dueline import Receipt
from dueline.errors import WrongCall

ScheduleOp = Literal["cancel", "retry", "pause", "resume", "trigger", "reschedule"]
Op = ScheduleOp | Literal["signal", "pause_queue", "resume_queue", "limit_queue"]

DID_NOTHING = {
    "too_late": "its run is already out, or has ended",
    "not_found": "there is nothing of that id that this applies to",
}


def from_form(op: str, form: Mapping[str, str]) -> dict[str, Any]:
    """The command without its id or queue. The client checks the values."""
    match op:
        case "reschedule":
            when = {name: form[name].strip() for name in ("at", "delay") if name in form}
            if len(when) != 1:
                raise WrongCall("Give either a time from now, such as `10m`, or a date and time.")
            return {"op": op, **when} | ({"timezone": "UTC"} if "at" in when else {})
        case "signal":
            return {"op": op, "name": form.get("name"), "payload": _json(form.get("payload"))}
        case "limit_queue":
            return {"op": op, "rate": form.get("rate", "").strip() or None}
    return {"op": op}


def notice(op: str, receipt: Receipt, subject: str) -> str:
    if op == "cancel" and receipt.outcome == "too_late" and receipt.in_flight:
        return f"Too late to stop `{subject}`: its run is out. It will not be tried again."
    if op == "signal" and receipt.outcome in DID_NOTHING:
        return f"The signal was not taken: `{subject}` {_why_not_signalled(receipt)}."
    if reason := DID_NOTHING.get(receipt.outcome):
        return f"Nothing was done to `{subject}`: {reason}."
    note = " A run is still out, and will finish." if op == "cancel" and receipt.in_flight else ""
    return f"{receipt.outcome.replace('_', ' ').capitalize()}: `{subject}`.{note}"


def _why_not_signalled(receipt: Receipt) -> str:
    if receipt.outcome == "not_found":
        return "is not a task"
    if receipt.state in ("succeeded", "cancelled"):
        return "has ended"
    return "has passed, or is leaving, every stage that takes it"


def _json(text: str | None) -> msgspec.Raw | None:
    try:
        return msgspec.json.decode(text, type=msgspec.Raw) if text else None
    except (msgspec.DecodeError, RecursionError):
        raise WrongCall('The payload is not JSON. Text needs quotes, as in `"DHL 42"`.') from None
