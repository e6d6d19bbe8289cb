"""Notices runs that wait on a queue with no runner. They never start, so no outcome would tell."""

import asyncio
from typing import NoReturn

from dueline.broker import Connection, topology
from dueline.names import Names
from dueline_services.alerts import Alerter, Topic


async def watch_queues(
    used: set[str], connection: Connection, names: Names, alerter: Alerter
) -> NoReturn:
    """`used` gains each queue that is published to. One leaves it once it is seen to be empty."""
    loop = asyncio.get_running_loop()
    tell_at: dict[str, float] = {}
    while True:
        await asyncio.sleep(max(alerter.options.late_s / 2, 0.5))
        for queue in sorted(used):
            used.discard(queue)
            depth = await topology.queue_depth(connection, names.work(queue))
            if depth and depth.messages:
                used.add(queue)
            if not depth or not depth.messages or depth.consumers:
                tell_at.pop(queue, None)
            elif tell_at.setdefault(queue, loop.time() + alerter.options.late_s) <= loop.time():
                tell_at[queue] = loop.time() + 10 * alerter.options.interval_s
                alerter.alert(Topic.NO_RUNNER, f"{queue!r}, with {depth.messages:,} message(s)")
