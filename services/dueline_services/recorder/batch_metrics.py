"""A recorder's metrics. A batch is counted once it is committed."""

import collections
from typing import NoReturn

from dueline._base.names import Names
from dueline._broker import Connection
from dueline._ledger.record.rejections import Rejection
from dueline._model.schedule import ENDED_STATES, Schedule
from dueline._protocol.messages import Kind, Outcome
from dueline._rules.answers import Answer
from dueline_services.monitoring import metrics
from dueline_services.monitoring.depths import watch_depths


def begin() -> None:
    metrics.LATENESS.expect()
    for outcome in ("scheduled", "rejected"):
        metrics.COMMANDS.expect(outcome)
    for kind in Kind:
        metrics.OUTCOMES.expect(kind.value)
    for state in ENDED_STATES:
        metrics.RUNS.expect(state)


def commands(answers: list[Answer], rejections: list[Rejection]) -> None:
    for outcome, count in collections.Counter([each["outcome"] for each in answers]).items():
        metrics.COMMANDS.add(outcome, count=count)
    _rejections(rejections)


def outcomes(received: list[Outcome], changed: list[Schedule], refused: list[Rejection]) -> None:
    for kind, count in collections.Counter([each.kind for each in received]).items():
        metrics.OUTCOMES.add(kind.value, count=count)
    states = [each.state for each in changed if not each.has_runs]
    for state in ENDED_STATES:
        metrics.RUNS.add(state, count=states.count(state))
    metrics.LATENESS.observe([each.late_us for each in changed if each.late_us])
    _rejections(refused)


def successes(count: int, lates_us: list[int]) -> None:
    metrics.OUTCOMES.add(Kind.SUCCEEDED.value, count=count)
    metrics.RUNS.add("succeeded", count=count)
    metrics.LATENESS.observe(lates_us)


async def watch_intake(connection: Connection, names: Names) -> NoReturn:
    queues = {"commands": names.commands, "outcomes": names.outcomes}
    await watch_depths(metrics.INTAKE_DEPTH, queues, connection)


def _rejections(rejections: list[Rejection]) -> None:
    for each in rejections:
        metrics.REJECTIONS.add(each.code)
