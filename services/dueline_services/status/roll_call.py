"""Asks the nodes, through the broker, for their heartbeats."""

import asyncio
import contextlib

from dueline._base.names import Names
from dueline._broker import Connection, Delivery, Message, topology
from dueline._protocol.messages import GOSSIP, Heartbeat, RollCall, Unreadable
from dueline.errors import Unavailable
from dueline_services.status.members import ROLL_CALL_S, Members

_TELL_PATIENCE_S = 10


async def roll_call(connection: Connection, names: Names, revision: int = 0) -> list[Heartbeat]:
    """The heartbeat of each node that answers."""
    members = Members(0)

    def receive(delivery: Delivery) -> None:
        with contextlib.suppress(Unreadable):
            if isinstance(beat := GOSSIP.decode(delivery.body), Heartbeat):
                members.hear(beat, 0)

    if not await topology.exchange_exists(connection, names.heartbeats):
        return []
    channel = await connection.publisher()
    await channel.bind(await topology.listen(channel, names, receive), names.heartbeats)
    body = GOSSIP.encode(RollCall(revision))
    confirm = channel.publish(Message(names.heartbeats, "", body, persistent=False))
    if revision and not (await asyncio.wait([confirm], timeout=_TELL_PATIENCE_S))[0]:
        raise Unavailable("RabbitMQ is taking no messages.")
    await asyncio.sleep(ROLL_CALL_S)
    return members.live(0).nodes
