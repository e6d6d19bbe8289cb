"""The exchanges and queues of a namespace."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Callable
from typing import Any

from dueline._base.names import Names
from dueline._broker.channel import Channel, ChannelClosed, Delivery, QueueDepth
from dueline._broker.connection import Connection
from dueline.errors import SetupError

BARRIER = "dueline.barrier"
"""The AMQP type of a node's barrier on the commands queue. Its body is the key for the answer."""
PACE_KEY = "pace"

_PRECONDITION_FAILED = 406
# Past its delivery limit a message is dropped, and "no limit" is spelt differently by version.
_QUORUM: dict[str, Any] = {"x-queue-type": "quorum", "x-delivery-limit": 2**31 - 1}


def shard_key(shard: int) -> str:
    return f"shard.{shard}"


def barrier_key(token: str) -> str:
    return f"barrier.{token}"


async def declare(connection: Connection, names: Names) -> None:
    """Declare all but the work queues. This is safe to repeat."""
    commands_arguments = _QUORUM | {
        "x-single-active-consumer": True,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": names.expired,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",  # at-least-once dead-lettering needs it
    }
    async with _declaring(
        connection, f"the exchanges and queues of `{names.namespace}`"
    ) as channel:
        await channel.declare_queue(names.expired, _QUORUM)
        for name, arguments in ((names.commands, commands_arguments), (names.outcomes, _QUORUM)):
            # The queue first: a publisher without `mandatory` must never find a bare exchange.
            await channel.declare_queue(name, arguments)
            await channel.declare_exchange(name, "fanout")
            await channel.bind(name, name)
        await channel.declare_exchange(names.changes, "topic")
        await channel.declare_exchange(names.heartbeats, "fanout")
        await channel.declare_exchange(names.runners, "fanout")


async def declare_delayed(connection: Connection, names: Names, name: str) -> None:
    """Bind it straight to the commands queue, so its messages keep their order among commands."""
    async with _declaring(connection, f"the exchange {name!r}") as channel:
        await channel.declare_exchange(name, "fanout")
        await channel.bind(names.commands, name)


async def declare_if_missing(connection: Connection, name: str, kind: str) -> bool:
    """Return whether the exchange had to be declared."""
    async with _declaring(connection, f"the exchange {name!r}") as channel:
        if missing := not await exchange_exists(connection, name):
            await channel.declare_exchange(name, kind)
    return missing


@contextlib.asynccontextmanager
async def _declaring(connection: Connection, what: str) -> AsyncIterator[Channel]:
    channel = await connection.channel()
    try:
        yield channel
    except ChannelClosed as error:
        if error.forbidden or error.code == _PRECONDITION_FAILED:
            raise SetupError(
                f"Cannot declare {what}. {error}. "
                "Grant this user the right, or remove what is in the way."
            ) from None
        raise
    finally:
        channel.close()


async def declare_work_queue(connection: Connection, names: Names, queue: str) -> None:
    channel = await connection.channel()
    await channel.declare_queue(names.work(queue), _QUORUM)
    channel.close()


async def listen(channel: Channel, names: Names, receive: Callable[[Delivery], None]) -> str:
    """Consume a new queue that lasts as long as the connection. Return its name, to bind."""
    queue = names.listener(secrets.token_hex(8))
    await channel.declare_exclusive_queue(queue)
    await channel.consume(queue, receive, prefetch=None)
    return queue


async def exchange_exists(connection: Connection, name: str) -> bool:
    channel = await connection.channel()
    try:
        await channel.check_exchange(name)
    except ChannelClosed as error:
        if error.not_found:
            return False
        raise
    channel.close()
    return True


async def queue_depth(connection: Connection, name: str) -> QueueDepth | None:
    """None if there is no such queue."""
    channel = await connection.channel()
    try:
        depth = await channel.queue_depth(name)
    except ChannelClosed as error:
        if error.not_found:
            return None
        raise
    channel.close()
    return depth
