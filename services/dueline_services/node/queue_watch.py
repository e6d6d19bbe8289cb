"""Alerts when runs wait on a queue with no runner. They never start, so no outcome shows it."""

import asyncio
import heapq
from typing import NoReturn

from dueline._base.names import Names
from dueline._broker import Connection, topology
from dueline._broker.channel import QueueDepth
from dueline_services.alerts import Alerter, Topic
from dueline_services.monitoring import metrics

_MOST_SHOWN = 50  # producers choose the names


async def watch_queues(
    used: set[str], connection: Connection, names: Names, alerter: Alerter
) -> NoReturn:
    """The run publisher adds to `used` each queue that it sends to. Empty queues are removed."""
    backlogs: dict[str, QueueDepth] = {}
    alert_at: dict[str, float] = {}
    loop, late_s = asyncio.get_running_loop(), alerter.options.late_s

    def deepest() -> list[tuple[str, QueueDepth]]:
        return heapq.nlargest(_MOST_SHOWN, backlogs.items(), key=lambda each: each[1].messages)

    with (
        metrics.WORK_DEPTH.reading(lambda: {(name,): it.messages for name, it in deepest()}),
        metrics.WORK_CONSUMERS.reading(lambda: {(name,): it.consumers for name, it in deepest()}),
    ):
        while True:
            await asyncio.sleep(max(late_s / 2, 0.5))
            for queue in sorted(used):
                used.discard(queue)
                depth = await topology.queue_depth(connection, names.work(queue))
                if depth and depth.messages:
                    used.add(queue)
                    backlogs[queue] = depth
                else:
                    backlogs.pop(queue, None)
                if not depth or not depth.messages or depth.consumers:
                    alert_at.pop(queue, None)
                elif alert_at.setdefault(queue, loop.time() + late_s) <= loop.time():
                    alert_at[queue] = loop.time() + 10 * alerter.options.interval_s
                    alerter.alert(Topic.NO_RUNNER, f"{queue!r}, with {depth.messages:,} message(s)")
