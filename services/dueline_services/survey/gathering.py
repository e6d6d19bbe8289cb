"""Takes the picture of a cluster from both servers, or from the one that answers."""

import asyncio
import contextlib
from collections.abc import Collection

from dueline.durations import SECOND
from dueline.errors import Unavailable
from dueline.ledger import Ledger, census, claims, gauges, ownership, queues
from dueline.names import Names
from dueline.workflows.census import needs
from dueline_services.survey.broker_link import BrokerLink
from dueline_services.survey.ledger_link import LedgerLink
from dueline_services.survey.picture import MOST, Picture, Queue


def down(ledger: LedgerLink, broker: BrokerLink) -> dict[str, str]:
    problems = {"PostgreSQL": ledger.problem, "RabbitMQ": broker.problem}
    return {server: str(problem) for server, problem in problems.items() if problem}


async def gather(
    ledger: LedgerLink, broker: BrokerLink, names: Names, also: Collection[str] = ()
) -> Picture:
    """`also` are queues to look at even if nothing else names them."""
    picture = Picture()
    named = {*also, *(queue for runner in broker.heard().runners for queue in runner.queues)}
    picture.queues = [Queue(name) for name in sorted(named)]

    async def ask_ledger() -> None:
        with contextlib.suppress(Unavailable):
            await ledger.ask(lambda it: _read_ledger(it, picture, named))

    async def ask_broker() -> None:
        with contextlib.suppress(Unavailable):
            commands, outcomes = await broker.depths([names.commands, names.outcomes])
            picture.commands_waiting = commands.messages
            picture.outcomes_waiting, picture.recorders = outcomes.messages, outcomes.consumers

    await asyncio.gather(ask_ledger(), ask_broker())
    with contextlib.suppress(Unavailable):
        depths = await broker.depths([names.work(queue.name) for queue in picture.queues])
        for queue, depth in zip(picture.queues, depths, strict=True):
            queue.messages, queue.runners = depth.messages, depth.consumers
    picture.heard, picture.alarm = broker.heard(), broker.in_alarm
    picture.down = down(ledger, broker)
    return picture


async def from_ledger(ledger: Ledger, also: Collection[str]) -> Picture:
    """For those who do not ask the broker."""
    picture = Picture()
    await _read_ledger(ledger, picture, also)
    return picture


async def _read_ledger(ledger: Ledger, picture: Picture, named: Collection[str]) -> None:
    tasks = await census.take(ledger, MOST + 1)
    picture.versions, picture.tasks = tasks.versions, tasks.counts
    picture.layout = await ownership.read(ledger)
    picture.outbox = await gauges.outbox(ledger, MOST + 1)
    picture.deferred = await gauges.deferred(ledger)
    controls = await queues.controls(ledger)
    others = {
        *await gauges.queue_names(ledger),
        *(name for name, control in controls.items() if control != queues.OPEN),
        *(queue for _, _, queue in needs(tasks.versions, tasks.counts)),
        *(queue for _, queue in picture.deferred),
    }
    names = sorted({*named, *sorted(others)[: gauges.MOST_QUEUES]})
    waits, now_us = await gauges.waits(ledger, names, MOST + 1), await claims.clock(ledger)

    def waited_s(since_us: int | None) -> float:
        return 0 if since_us is None else round(max(now_us - since_us, 0) / SECOND, 3)

    picture.queues = [
        Queue(
            name,
            paused=controls.get(name, queues.OPEN).paused,
            rate=controls.get(name, queues.OPEN).rate,
            parked=waits[name].parked,
            parked_s=waited_s(waits[name].parked_us),
            sent_s=waited_s(waits[name].sent_us),
        )
        for name in names
    ]
