"""A recorder's metrics. A batch is counted once it is committed."""

import asyncio
import collections
from collections.abc import Sequence
from typing import NoReturn

from dueline._base.names import Names
from dueline._broker import Connection, topology
from dueline._ledger.record.rejections import Rejection
from dueline._ledger.record.successes import Succeeded
from dueline._model.schedule import ENDED_STATES, Schedule
from dueline._protocol.messages import Kind
from dueline._rules.answers import Answer
from dueline_services.monitoring import metrics
from dueline_services.monitoring.instruments import Labels

_LOOK_EVERY_S = 5


def begin() -> None:
    metrics.LATENESS.expect()
    for outcome in ("scheduled", "rejected"):
        metrics.COMMANDS.expect(outcome)
    for kind in Kind:
        metrics.OUTCOMES.expect(kind.value)
    for state in ENDED_STATES:
        metrics.RUNS.expect(state)


def commands(answers: list[Answer], refused: list[Rejection]) -> None:
    for outcome, count in collections.Counter([each["outcome"] for each in answers]).items():
        metrics.COMMANDS.add(outcome, count=count)
    rejections(refused)


def outcomes(kinds: list[Kind]) -> None:
    for kind, count in collections.Counter(kinds).items():
        metrics.OUTCOMES.add(kind.value, count=count)


def runs(changed: Sequence[Schedule | Succeeded]) -> None:
    states = [each.state for each in changed if not each.has_runs]
    for state in ENDED_STATES:
        metrics.RUNS.add(state, count=states.count(state))
    metrics.LATENESS.observe([each.late_us for each in changed if each.late_us])


async def watch_intake(connection: Connection, names: Names) -> NoReturn:
    """Poll the depth of the recorder's queues, so that a scrape need not ask the broker."""
    queues = {"commands": names.commands, "outcomes": names.outcomes}
    depths: dict[Labels, float] = {}
    with metrics.INTAKE_DEPTH.reading(lambda: depths):
        while True:
            for label, queue in queues.items() if metrics.INTAKE_DEPTH.is_served else ():
                depth = await topology.queue_depth(connection, queue)
                depths[label,] = depth.messages if depth else 0
            await asyncio.sleep(_LOOK_EVERY_S)


def rejections(refused: list[Rejection]) -> None:
    for each in refused:
        metrics.REJECTIONS.add(each.code)
