"""What a workflow's activity returns to choose where its task goes."""

import enum
from dataclasses import KW_ONLY, dataclass

import msgspec

from dueline import payloads
from dueline.commands.values import check_payload
from dueline.durations import Duration, parse_duration
from dueline.errors import DuelineError, Rejected
from dueline.formats import Moved
from dueline.terms import Leg
from dueline.text import quoted, suggestion
from dueline.times import Time, parse_time


class _Payload(enum.Enum):
    UNCHANGED = enum.auto()


@dataclass(frozen=True)
class Move:
    """`stage` is one of the edge's targets, and may be left out if it has just one.

    `payload` replaces the task's. `at` or `delay` holds back the untimed edge of that stage.
    """

    stage: str | None = None
    payload: object = _Payload.UNCHANGED
    _: KW_ONLY
    at: Time | None = None
    delay: Duration | None = None


class BadMove(DuelineError):
    """The activity has done its work, so neither a retry nor `on_failure` would be right."""


def read_move(result: object, leg: Leg, activity: str) -> Moved | None:
    """What an edge's activity returned, checked against the version that its task is on."""
    if not leg.targets:
        if isinstance(result, Move):
            raise BadMove(f"`{activity}` repeats with `every`, so it cannot return a `Move`.")
        return None
    targets = ", ".join(f"`{target}`" for target in leg.targets)
    move = Move() if result is None else result
    if not isinstance(move, Move):
        raise BadMove(f"`{activity}` returned {quoted(result)}. Return a `Move` to {targets}.")
    if move.stage is None and len(leg.targets) > 1:
        raise BadMove(f"`{activity}` did not choose a target. Return a `Move` to one of {targets}.")
    stage = leg.targets[0] if move.stage is None else move.stage
    if stage not in leg.targets:
        raise BadMove(
            f"`{activity}` moved to {quoted(stage)}, which is not declared as its target from "
            f"`{leg.stage}`. {suggestion(str(stage), leg.targets)}"
        )
    try:
        return _moved(leg.targets[leg.targets.index(stage)], move)
    except Rejected as error:
        raise BadMove(f"`{activity}` returned a `Move` that cannot be made. {error}") from None


def _moved(stage: str, move: Move) -> Moved:
    moved = Moved(stage)
    if move.payload is not _Payload.UNCHANGED:
        moved.payload = check_payload(payloads.encode(move.payload))
    if move.at is not None and move.delay is not None:
        raise Rejected("conflicting_fields", "Both `at` and `delay` are given. Keep one.")
    if move.at is not None:
        moved.at_us = parse_time(msgspec.json.decode(payloads.encode(move.at)), "at")
    if move.delay is not None:
        moved.delay_us = max(parse_duration(move.delay, "delay"), 0)
    return moved
