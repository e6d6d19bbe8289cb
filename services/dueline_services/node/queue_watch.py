"""Alerts when runs wait on a work queue. They have not started, so no outcome shows it."""

import asyncio
import contextlib
import heapq
from typing import NamedTuple, NoReturn

from dueline._base.log import log
from dueline._base.names import Names
from dueline._broker import Connection, Delivery, topology
from dueline._broker.channel import QueueDepth
from dueline._protocol.messages import RUNNER_BEAT, Unreadable
from dueline_services.alerts import Alerter, Topic
from dueline_services.lifecycle import race
from dueline_services.monitoring import metrics
from dueline_services.status.members import Members

_MOST_SHOWN = 50  # producers choose the names


class _Backlog(NamedTuple):
    messages: int
    runners: int
    alert_at: float


async def watch_queues(
    used: set[str], connection: Connection, names: Names, alerter: Alerter
) -> None:
    """The run publisher adds to `used` each queue that it sends to. Empty queues are removed."""
    backlogs: dict[str, _Backlog] = {}
    loop, late_s = asyncio.get_running_loop(), alerter.options.late_s

    def hear(delivery: Delivery) -> None:
        with contextlib.suppress(Unreadable):
            members.hear(RUNNER_BEAT.decode(delivery.body), loop.time())

    def deepest() -> list[tuple[str, _Backlog]]:
        return heapq.nlargest(_MOST_SHOWN, backlogs.items(), key=lambda each: each[1].messages)

    def note(queue: str, messages: int, runners: int) -> None:
        before, alert_at = backlogs.get(queue), loop.time() + late_s
        if before and bool(before.runners) == bool(runners):  # the cause is still the same
            alert_at = before.alert_at
        if alert_at <= loop.time():
            alert_at = loop.time() + 10 * alerter.options.interval_s
            example = f"{queue!r}, with {messages:,} message(s)"
            if runners:
                alerter.alert(Topic.BEHIND, f"{example} and {runners:,} runner(s)")
            else:
                alerter.alert(Topic.NO_RUNNER, example)
        backlogs[queue] = _Backlog(messages, runners, alert_at)

    async def watch() -> NoReturn:
        while True:
            await asyncio.sleep(max(late_s / 2, 0.5))
            for queue in sorted(used):
                used.discard(queue)
                depth = await _depth(connection, names, queue)
                if not (depth and depth.messages):
                    backlogs.pop(queue, None)
                    continue
                used.add(queue)
                runners = members.live(loop.time()).count_runners(queue, depth.consumers)
                if runners is not None:
                    note(queue, depth.messages, runners)

    members, channel = Members(loop.time()), await connection.channel()
    await channel.bind(await topology.listen(channel, names, hear), names.runners)
    with (
        metrics.WORK_DEPTH.reading(lambda: {(name,): it.messages for name, it in deepest()}),
        metrics.WORK_CONSUMERS.reading(lambda: {(name,): it.runners for name, it in deepest()}),
    ):
        await race(watch(), channel.watch())


async def _depth(connection: Connection, names: Names, queue: str) -> QueueDepth | None:
    depth = await topology.queue_depth(connection, names.work(queue))
    if depth is None:
        log.warning(
            "the queue %r was deleted, by hand or by a policy's `expires`; "
            "`dueline recover --queue` sends the runs that were in it again",
            queue,
        )
    return depth
