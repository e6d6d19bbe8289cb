"""What a workflow's activity returns to choose where its task goes."""

import enum
from dataclasses import KW_ONLY, dataclass

import msgspec

from dueline._base.durations import Duration, parse_duration
from dueline._base.text import quoted, suggestion
from dueline._base.times import Time, parse_time
from dueline._commands import payloads, round_trip
from dueline._commands.values import check_payload
from dueline._model.options import EdgeRef
from dueline._protocol.messages import Moved
from dueline.errors import DuelineError, Rejected


class _Payload(enum.Enum):
    UNCHANGED = enum.auto()


@dataclass(frozen=True)
class Move:
    """Return this from a workflow's activity to send the task to `stage`.

    `stage` must be one of the edge's targets, and is optional if there is only one. `payload`
    replaces the task's payload. `at` or `delay` postpones the new stage's untimed edge, the edge
    that would otherwise fire at once.
    """

    stage: str | None = None
    payload: object = _Payload.UNCHANGED
    _: KW_ONLY
    at: Time | None = None
    delay: Duration | None = None


class BadMove(DuelineError):
    """An invalid return value. The activity has done its work, so no retry or `on_failure`."""


def read_move(result: object, edge: EdgeRef, activity: str) -> Moved | None:
    """Check what an edge's activity returned against the targets in the task's own graph."""
    if not edge.targets:
        if isinstance(result, Move):
            raise BadMove(f"`{activity}` repeats with `every`, so it cannot return a `Move`.")
        return None
    targets = ", ".join(f"`{target}`" for target in edge.targets)
    move = Move() if result is None else result
    if not isinstance(move, Move):
        raise BadMove(f"`{activity}` returned {quoted(result)}. Return a `Move` to {targets}.")
    if move.stage is None and len(edge.targets) > 1:
        raise BadMove(f"`{activity}` did not choose a target. Return a `Move` to one of {targets}.")
    stage = edge.targets[0] if move.stage is None else move.stage
    if stage not in edge.targets:
        raise BadMove(
            f"`{activity}` moved to {quoted(stage)}, which is not declared as its target from "
            f"`{edge.stage}`. {suggestion(str(stage), edge.targets)}"
        )
    try:
        return _moved(edge.targets[edge.targets.index(stage)], move)
    except Rejected as error:
        raise BadMove(f"`{activity}` returned a `Move` that cannot be made. {error}") from None


def _moved(stage: str, move: Move) -> Moved:
    moved = Moved(stage)
    if move.payload is not _Payload.UNCHANGED:
        moved.payload = check_payload(payloads.encode(round_trip.checked(move.payload), "payload"))
    if move.at is not None and move.delay is not None:
        raise Rejected("conflicting_fields", "Both `at` and `delay` are given. Keep one.")
    if move.at is not None:
        moved.at_us = parse_time(msgspec.json.decode(payloads.encode(move.at, "at")), "at")
    if move.delay is not None:
        moved.delay_us = max(parse_duration(move.delay, "delay"), 0)
    return moved
