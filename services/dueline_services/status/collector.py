"""Takes a snapshot of the cluster from both servers, or from the one that answers."""

import asyncio
from collections.abc import Collection

from dueline._base.durations import SECOND
from dueline._base.names import Names
from dueline._ledger import Ledger
from dueline._ledger.dispatch import claims, ownership, queues
from dueline._ledger.read import locks, stats, workflows
from dueline._views.cluster import MOST, Queue
from dueline_services.status.broker_monitor import BrokerMonitor
from dueline_services.status.ledger_pool import LedgerPool, unless_down
from dueline_services.status.snapshot import Snapshot


def down(ledger: LedgerPool, broker: BrokerMonitor) -> dict[str, str]:
    problems = {"PostgreSQL": ledger.problem, "RabbitMQ": broker.problem}
    return {server: str(problem) for server, problem in problems.items() if problem}


async def collect(
    ledger: LedgerPool, broker: BrokerMonitor, names: Names, also: Collection[str] = ()
) -> Snapshot:
    """`also` are queues to look at even if nothing else names them."""
    named = {*also, *(queue for it in broker.live_members().runners for queue in it.queues)}
    from_ledger, inboxes = await asyncio.gather(
        unless_down(ledger.ask(read_ledger, named)),
        unless_down(broker.depths([names.commands, names.outcomes])),
    )
    snapshot = from_ledger or Snapshot(queues=[Queue(name) for name in sorted(named)])
    if inboxes:
        commands, outcomes = inboxes
        snapshot.commands_waiting = commands.messages
        snapshot.outcomes_waiting, snapshot.recorders = outcomes.messages, outcomes.consumers
    depths = await unless_down(broker.depths([names.work(it.name) for it in snapshot.queues]))
    snapshot.members, snapshot.alarm = broker.live_members(), broker.in_alarm
    if depths:
        for queue, depth in zip(snapshot.queues, depths, strict=True):
            queue.messages, snapshot.consumers[queue.name] = depth.messages, depth.consumers
            queue.runners = snapshot.members.count_runners(queue.name, depth.consumers)
            if not depth.messages:  # then the runs that were sent are running, not waiting
                queue.delay_s = snapshot.parked_s.get(queue.name)
    snapshot.down = down(ledger, broker)
    if isinstance(ledger.problem, locks.Locked):
        snapshot.lock = str(ledger.problem)
    return snapshot


async def read_ledger(ledger: Ledger, also: Collection[str]) -> Snapshot:
    """The part of a snapshot that the ledger knows."""
    snapshot = Snapshot(
        workflows=await workflows.catalog(ledger, MOST + 1),
        layout=await ownership.read(ledger),
        outbox=await stats.outbox(ledger, MOST + 1),
        deferred=await stats.deferred(ledger),
        lock=await locks.describe(ledger),
    )
    controls = await queues.controls(ledger)
    others = {
        *await stats.queue_names(ledger),
        *(name for name, control in controls.items() if control != queues.OPEN),
        *(queue for _, _, queue in snapshot.workflows.needs()),
        *(queue for _, queue in snapshot.deferred),
    }
    names = sorted({*also, *sorted(others)[: stats.MOST_QUEUES]})
    waits, now_us = await stats.waits(ledger, names, MOST + 1), await claims.clock(ledger)

    def waited_s(since_us: int | None) -> float:
        return 0 if since_us is None else round(max(now_us - since_us, 0) / SECOND, 3)

    for name in names:
        control, (sent_us, parked_us, parked) = controls.get(name, queues.OPEN), waits[name]
        snapshot.parked_s[name], snapshot.sent_s[name] = waited_s(parked_us), waited_s(sent_us)
        delay_s = max(snapshot.parked_s[name], snapshot.sent_s[name])
        snapshot.queues.append(
            Queue(name, paused=control.paused, rate=control.rate, parked=parked, delay_s=delay_s)
        )
    return snapshot
