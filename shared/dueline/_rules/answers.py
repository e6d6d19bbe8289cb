"""The answers to commands, as they go on the wire."""

from typing import Any

from dueline._model.schedule import Schedule

Answer = dict[str, Any]


def answer(outcome: str, schedule: Schedule, in_flight: bool) -> Answer:
    return {"id": schedule.id, "outcome": outcome, "state": schedule.state, "in_flight": in_flight}


def not_found(schedule_id: str) -> Answer:
    return {"id": schedule_id, "outcome": "not_found"}


def rejected(schedule_id: str | None, code: str, message: str) -> Answer:
    return {"id": schedule_id, "outcome": "rejected", "code": code, "message": message}
