"""Takes the snapshot of a cluster from both servers, or from the one that answers."""

import asyncio
import contextlib
from collections.abc import Collection

from dueline._base.durations import SECOND
from dueline._base.names import Names
from dueline._ledger import Ledger
from dueline._ledger.dispatch import claims, ownership, queues
from dueline._ledger.read import census, gauges
from dueline._views.workflows import needs
from dueline.errors import Unavailable
from dueline_services.status.broker_link import BrokerLink
from dueline_services.status.ledger_link import LedgerLink
from dueline_services.status.snapshot import MOST, Queue, Snapshot


def down(ledger: LedgerLink, broker: BrokerLink) -> dict[str, str]:
    problems = {"PostgreSQL": ledger.problem, "RabbitMQ": broker.problem}
    return {server: str(problem) for server, problem in problems.items() if problem}


async def gather(
    ledger: LedgerLink, broker: BrokerLink, names: Names, also: Collection[str] = ()
) -> Snapshot:
    """`also` are queues to look at even if nothing else names them."""
    snapshot = Snapshot()
    named = {*also, *(queue for runner in broker.heard().runners for queue in runner.queues)}
    snapshot.queues = [Queue(name) for name in sorted(named)]

    async def ask_ledger() -> None:
        with contextlib.suppress(Unavailable):
            await ledger.ask(lambda it: _read_ledger(it, snapshot, named))

    async def ask_broker() -> None:
        with contextlib.suppress(Unavailable):
            commands, outcomes = await broker.depths([names.commands, names.outcomes])
            snapshot.commands_waiting = commands.messages
            snapshot.outcomes_waiting, snapshot.recorders = outcomes.messages, outcomes.consumers

    await asyncio.gather(ask_ledger(), ask_broker())
    with contextlib.suppress(Unavailable):
        depths = await broker.depths([names.work(queue.name) for queue in snapshot.queues])
        for queue, depth in zip(snapshot.queues, depths, strict=True):
            queue.messages, queue.runners = depth.messages, depth.consumers
    snapshot.heard, snapshot.alarm = broker.heard(), broker.in_alarm
    snapshot.down = down(ledger, broker)
    return snapshot


async def from_ledger(ledger: Ledger, also: Collection[str]) -> Snapshot:
    """For those who do not ask the broker."""
    snapshot = Snapshot()
    await _read_ledger(ledger, snapshot, also)
    return snapshot


async def _read_ledger(ledger: Ledger, snapshot: Snapshot, named: Collection[str]) -> None:
    tasks = await census.take(ledger, MOST + 1)
    snapshot.versions, snapshot.tasks = tasks.versions, tasks.counts
    snapshot.layout = await ownership.read(ledger)
    snapshot.outbox = await gauges.outbox(ledger, MOST + 1)
    snapshot.deferred = await gauges.deferred(ledger)
    controls = await queues.controls(ledger)
    others = {
        *await gauges.queue_names(ledger),
        *(name for name, control in controls.items() if control != queues.OPEN),
        *(queue for _, _, queue in needs(tasks.versions, tasks.counts)),
        *(queue for _, queue in snapshot.deferred),
    }
    names = sorted({*named, *sorted(others)[: gauges.MOST_QUEUES]})
    waits, now_us = await gauges.waits(ledger, names, MOST + 1), await claims.clock(ledger)

    def waited_s(since_us: int | None) -> float:
        return 0 if since_us is None else round(max(now_us - since_us, 0) / SECOND, 3)

    snapshot.queues = [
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
