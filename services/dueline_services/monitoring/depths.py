"""Polls the depth of some queues, so that a scrape need not ask the broker."""

import asyncio
from collections.abc import Mapping
from typing import NoReturn

from dueline._broker import Connection, topology
from dueline_services.monitoring.instruments import Gauge, Labels

_LOOK_EVERY_S = 5


async def watch_depths(gauge: Gauge, queues: Mapping[str, str], connection: Connection) -> NoReturn:
    """`queues` maps each label to the name of its queue."""
    depths: dict[Labels, float] = {}
    with gauge.reading(lambda: depths):
        while True:
            for label, queue in queues.items() if gauge.is_served else ():
                depth = await topology.queue_depth(connection, queue)
                depths[label,] = depth.messages if depth else 0
            await asyncio.sleep(_LOOK_EVERY_S)
