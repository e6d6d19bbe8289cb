"""A runner's heartbeat lists its queues and activities for `dueline status` and the console."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from dueline._base.log import log
from dueline._base.names import Names
from dueline._broker import ChannelClosed, Connection, Message
from dueline._protocol.messages import RUNNER_BEAT, RunnerBeat
from dueline_services.lifecycle import wait_for

_EVERY_S = 1
# `dueline status` waits for the runners that consume. Any other must be heard within a roll call.
_DRAINING_EVERY_S = 0.1
_AFTER_REFUSAL_S = 60


async def send_heartbeats(
    connection: Connection,
    names: Names,
    beat: Callable[[bool], RunnerBeat],
    draining: asyncio.Event,
) -> NoReturn:
    publisher = await connection.publisher()
    while True:
        body = RUNNER_BEAT.encode(beat(draining.is_set()))
        problem = await publisher.publish(Message.broadcast(names.runners, body))
        if isinstance(problem, ChannelClosed):
            log.warning("`dueline status` will not see this runner. %s", problem)
            await asyncio.sleep(_AFTER_REFUSAL_S)
            publisher = await connection.publisher()
        if await wait_for(draining, _EVERY_S):
            await asyncio.sleep(_DRAINING_EVERY_S)
