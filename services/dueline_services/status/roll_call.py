"""Asks the broker who is there."""

import asyncio
import contextlib

from dueline._base.names import Names
from dueline._broker import Connection, Delivery, Message, topology
from dueline._protocol.messages import GOSSIP, Heartbeat, RollCall, Unreadable
from dueline.errors import Unavailable

_ROLL_CALL_S = 0.4
_TELL_PATIENCE_S = 10


async def roll_call(connection: Connection, names: Names, revision: int = 0) -> list[Heartbeat]:
    """The heartbeat of each node that answers."""
    beats: dict[str, Heartbeat] = {}

    def receive(delivery: Delivery) -> None:
        with contextlib.suppress(Unreadable):
            if isinstance(beat := GOSSIP.decode(delivery.body), Heartbeat):
                beats[beat.node] = beat

    if not await topology.exchange_exists(connection, names.heartbeats):
        return []
    channel = await connection.publisher()
    await channel.bind(await topology.listen(channel, names, receive), names.heartbeats)
    body = GOSSIP.encode(RollCall(revision))
    confirm = channel.publish(Message(names.heartbeats, "", body, persistent=False))
    if revision and not (await asyncio.wait([confirm], timeout=_TELL_PATIENCE_S))[0]:
        raise Unavailable("RabbitMQ is taking no messages.")
    await asyncio.sleep(_ROLL_CALL_S)
    # One that has handed over all its shards is as good as gone.
    return [beat for _, beat in sorted(beats.items()) if beat.state != "leaving" or beat.shards]
